# Every target sets up .venv first. `make test PYTHON=python3` uses an existing environment instead.
ifeq ($(origin PYTHON),command line)
SETUP :=
TEST_SETUP :=
DOCS_SETUP :=
else
PYTHON := .venv/bin/python
SETUP := .venv/installed
TEST_SETUP := .venv/installed-test
DOCS_SETUP := .venv/installed-docs
endif

.PHONY: demo test test-slow test-gpu fuzz lint docs csrc wheel test-install bench bench-install bench-video bench-labels bench-scale

demo: $(SETUP)
	$(PYTHON) -m torchdali demo $(if $(DATA),"$$DATA")

# One process a core, up to eight. JOBS=0 runs the tests in pytest's own process.
JOBS ?= auto
# Huge pages spare the faults of large buffers, and the tests' own programs need the bytecode.
QUICKLY := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 PYTHONDONTWRITEBYTECODE=
PYTEST := $(QUICKLY) $(PYTHON) -m pytest -q -n $(JOBS) --maxprocesses 8 --dist worksteal

test: $(TEST_SETUP)
	$(PYTEST) -m "not slow"

test-slow: $(TEST_SETUP)
	$(PYTEST) -m slow

test-gpu: $(TEST_SETUP)
	$(PYTEST) --no-skips

fuzz: $(TEST_SETUP)
	$(PYTHON) -m pytest -q tests/csrc/test_fuzz.py --mutations 500000

lint: $(TEST_SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as run; run()" --no-cache

# Builds the manual and the reference into build/site. Any warning is an error.
docs: $(DOCS_SETUP)
	$(PYTHON) -m mkdocs build --strict

# Compiles all of csrc with warnings as errors. It needs nvcc, and no GPU.
csrc: $(SETUP)
	mkdir -p build
	$(PYTHON) -c "from torchdali.native.build import compile_strictly; compile_strictly('build/strict.so')"

# A wheel needs the glibc that it was linked against, so conda-forge's g++ for an old one is used
# where micromamba can fetch it. In a manylinux image, or to do without, pass WHEEL_CXX=g++.
OLD_CXX := build/glibc-2.17/bin/x86_64-conda-linux-gnu-g++
WHEEL_CXX ?= $(if $(and $(shell command -v micromamba),$(filter x86_64,$(shell uname -m))),$(OLD_CXX),g++)

$(OLD_CXX):
	micromamba create -q -y -p ./build/glibc-2.17 --override-channels -c conda-forge gxx_impl_linux-64=12 sysroot_linux-64=2.17
	@# It would write its own folder into the library's search path.
	sed -i 's/-rpath [^}]*//' build/glibc-2.17/lib/gcc/*/*/specs

# The wheel is built from the sdist, with this environment's torch and ninja.
# auditwheel finds the oldest glibc that it runs on, and tags it.
wheel: $(TEST_SETUP) $(filter $(OLD_CXX),$(WHEEL_CXX))
	rm -rf dist build/wheel
	TORCHDALI_PREBUILD=1 NVCC_CCBIN="$$(realpath -s "$$(command -v "$(WHEEL_CXX)")")" $(PYTHON) -m build --no-isolation --outdir build/wheel
	PATH="$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$$PATH" $(PYTHON) -m auditwheel repair --wheel-dir dist build/wheel/*.whl
	mv build/wheel/*.tar.gz dist

# After `make wheel`.
test-install: $(TEST_SETUP)
	$(PYTHON) -m pytest -q --no-skips tests/installs.py

bench-install: $(SETUP)
	$(PYTHON) -m benchmarks.install

bench: $(TEST_SETUP)
	$(PYTHON) -m benchmarks $(if $(DATA),"$$DATA") $(if $(ONLY),--only $(ONLY))

bench-video: $(SETUP)
	$(PYTHON) -m benchmarks.video $(if $(DATA),"$$DATA") $(if $(ONLY),--only $(ONLY))

bench-scale: $(TEST_SETUP)
	$(PYTHON) -m benchmarks.scale $(if $(DATA),"$$DATA")

bench-labels: $(SETUP)
	$(PYTHON) -m benchmarks.labels
	$(PYTHON) -m benchmarks.matching

.venv/installed: pyproject.toml setup.py
	python3 -m venv .venv
	$(PYTHON) -m pip install -e .
	touch $@

.venv/installed-test: .venv/installed
	$(PYTHON) -m pip install -e ".[test]"
	touch $@

.venv/installed-docs: .venv/installed
	$(PYTHON) -m pip install -e ".[docs]"
	touch $@
