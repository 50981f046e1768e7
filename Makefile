# Every target sets up .venv first. `make test PYTHON=python3` uses an existing environment instead.
ifeq ($(origin PYTHON),command line)
SETUP :=
TEST_SETUP :=
else
PYTHON := .venv/bin/python
SETUP := .venv/installed
TEST_SETUP := .venv/installed-test
endif

.PHONY: demo test test-gpu fuzz lint csrc bench bench-recipes bench-video bench-labels

demo: $(SETUP)
	$(PYTHON) -m torchdali demo $(if $(DATA),"$$DATA")

test: $(TEST_SETUP)
	$(PYTHON) -m pytest -q

test-gpu: $(TEST_SETUP)
	$(PYTHON) -m pytest -q --no-skips

fuzz: $(TEST_SETUP)
	$(PYTHON) -m pytest -q tests/csrc/test_fuzz.py --mutations 500000

lint: $(TEST_SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

# Compiles all of csrc with warnings as errors. It needs nvcc, and no GPU.
csrc: $(SETUP)
	mkdir -p build
	$(PYTHON) -c "from torchdali.native.build import *; compile_library(Path('build/strict.so').resolve(), 90, strict=True)"

bench: $(SETUP)
	$(PYTHON) -m benchmarks $(if $(DATA),"$$DATA")

bench-recipes: $(TEST_SETUP)
	$(PYTHON) -m benchmarks.recipes $(if $(DATA),"$$DATA")

bench-video: $(SETUP)
	$(PYTHON) -m benchmarks.video $(if $(DATA),"$$DATA")

bench-labels: $(SETUP)
	$(PYTHON) -m benchmarks.labels

.venv/installed: pyproject.toml setup.py
	python3 -m venv .venv
	$(PYTHON) -m pip install -e .
	touch $@

.venv/installed-test: .venv/installed
	$(PYTHON) -m pip install -e ".[test]"
	touch $@
