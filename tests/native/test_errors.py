"""A `BuildError` gives the cause, the remedy, the compiler's first error and the log."""

import shlex
import shutil
from pathlib import Path

import pytest

from tests.native.stand_ins import KNOWN, SUCCEED
from torchdali.native import diagnosis
from torchdali.native.build_process import BuildStep
from torchdali.native.toolchain import Nvcc, Toolchain

INCLUDED = "In file included from /cuda/include/error_codes.h:82,\n"
# What the compiler prints, and words of the cause and of the remedy.
FAILURES = {
    "g++ too new": (
        "host_config.h:137:2: error: #error -- unsupported GNU version! gcc versions later than 11 "
        "are not supported!",
        r"g++ 12.2.0 (",
        "export NVCC_CCBIN=g++-11",
    ),
    "g++ too old": (
        "g++: error: unrecognized command line option '-std=c++20'",
        "too old",
        "g++ 10 or newer",
    ),
    "g++ in part": (
        "gcc: fatal error: cannot execute 'cc1plus': execvp: No such file or directory",
        "cannot run the C++ compiler",
        "apt install g++",
    ),
    "architecture": (
        "nvcc fatal   : Unsupported gpu architecture 'compute_90'",
        "too old for this GPU",
        "cuda-toolkit[nvcc,cccl]",
    ),
    "CUDA header": (
        "cuda_fp16.h:4492:10: fatal error: nv/target: No such file or directory",
        "header nv/target is missing from the toolkit",
        "cuda-toolkit[nvcc,cccl]",
    ),
    "C++ header": (
        "math_functions.h:4621:10: fatal error: cmath: No such file or directory",
        "does not find the header cmath",
        "build-essential",
    ),
    "archive": (
        "/usr/bin/ld: cannot find -lcudart_static: No such file or directory",
        "is not complete",
        "CUDA_HOME",
    ),
    "mixed toolkit": (
        "ptxas a.ptx, line 9; fatal   : Unsupported .version 9.2; current version is '9.0'",
        "different versions",
        "CUDA_HOME",
    ),
    "killed cicc": (
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "killed",
        "--jobs 1",
    ),
    "killed g++": ("g++: fatal error: Killed signal terminated program cc1plus", "killed", "1 GB"),
    "ulimit": ("funcs.h(191): catastrophic error: out of memory", "out of memory", "--jobs 1"),
    "full disk": (
        "<built-in>: fatal error: when writing output to ./a.ii: No space left on device",
        "is full",
        "XDG_CACHE_HOME",
    ),
    "quota": ("a.s: Fatal error: can't close a.o: Disk quota exceeded", "is full", "Make room"),
    "unknown": ('a.cu(3): error: identifier "x" is undefined', "could not build", "CUDA_HOME"),
}


def output_with(error):
    return f"{INCLUDED}{error}\n" + "b.cu(9): error: one that follows from it\n" * 500


@pytest.mark.parametrize("name", FAILURES)
def test_what_a_compiler_prints_becomes_a_cause_and_a_remedy(name):
    printed, *expected = FAILURES[name]
    tools = Toolchain(Nvcc(Path("nvcc"), "", (13, 0), KNOWN), "g++", "g++ (GCC) 12.2.0", "ninja")
    step = BuildStep("a.cu", 1, output_with(printed))
    cause, remedy, first, _ = diagnosis.of_step(step, tools, Path("cache"), None).splitlines()
    assert expected[0] in cause and expected[1] in remedy
    assert first == f"First error: {printed}"


@pytest.mark.parametrize(("name", "source"), [("g++ too new", ".cu"), ("C++ header", ".cpp")])
def test_a_failed_build_tells_that_and_keeps_only_its_log(machine, name, source):
    printed, *expected = FAILURES[name]
    fail = f"printf %s {shlex.quote(text := output_with(printed))} >&2; exit 1"
    machine.compilers_do(f'case "$*" in *{source}\\ *) {fail};; esac; {SUCCEED}')
    cause, remedy, first, log = machine.error()
    assert expected[0] in cause and expected[1] in remedy
    assert first == f"First error: {printed}"
    assert text in Path(log.removeprefix("Log: ")).read_text()
    assert not machine.libraries() and not list(machine.cache.glob("*.scratch"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("kill -9 $$", "killed or ran out of memory"),
        ("exit 137", "killed or ran out of memory"),
        ("kill -SEGV $$", "killed by signal 11"),
        ("exit 0", "wrote no library"),
        (r"printf 'error: \377\n'; exit 1", "could not build"),
    ],
)
def test_a_compiler_that_says_nothing_of_use(machine, body, cause):
    machine.compilers_do(body)
    lines = machine.error()
    assert cause in lines[0] and lines[-1].startswith("Log: ")


def test_an_nvcc_that_does_not_start(machine):
    machine.nvcc().write_text("#!/no/such/shell\n")
    assert "nvcc does not start" in machine.error()[0]
    assert "does not list the GPUs" in machine.error("--arch", "all")[0]


@pytest.mark.parametrize(
    ("nvcc", "gpu", "cause", "remedy"),
    [
        (None, (90, 13000), "nvcc was not found", 'pip install "cuda-toolkit[nvcc,cccl]"'),
        (None, (90, 12080), "nvcc was not found", "cuda-nvcc=12"),
        ({"release": "12.4", "known": (75, 90)}, (120, 13000), "too old for this GPU", "newer"),
        ({"release": "10.1", "known": ()}, (75, 13000), "too old for torchdali", "newer"),
        ({"release": "11.6", "known": (75,)}, (75, 13000), "which needs 11.7", "newer"),
        ({"release": "12.4", "known": (61, 70)}, (61, 13000), "need sm_70", 'device="cpu"'),
        (None, (61, 13000), "sm_61 is too old", 'device="cpu"'),
        ({}, (70, 13000), "no longer compiles for sm_70", "CUDA 12"),
        ({}, (90, 12020), "too new for the driver, which runs up to CUDA 12.2", "580 or newer"),
    ],
)
def test_a_toolkit_that_does_not_fit_is_refused_before_any_work(machine, nvcc, gpu, cause, remedy):
    machine.gpu(*gpu)
    shutil.rmtree(machine.toolkit) if nvcc is None else machine.nvcc(**nvcc)
    lines = machine.error()
    assert cause in lines[0] and remedy in lines[1] and not machine.calls.exists()


def test_the_oldest_toolkit_and_gpu_are_accepted(machine):
    machine.gpu(70)
    machine.nvcc(release="11.7", known=(61, 70))
    assert "built here for sm_70" in machine.build().stdout


@pytest.mark.parametrize(
    ("torch_is", "cause", "first"),
    [
        ("import libcudnn", "cpp_extension", "No module named 'libcudnn'"),
        ("import os; print('bye', flush=True); os.kill(os.getpid(), 9)", "out of memory", "bye"),
    ],
)
def test_a_torch_that_does_not_import(machine, torch_is, cause, first):
    (machine.root / "torch.py").write_text(torch_is)
    lines = machine.error()
    assert cause in lines[0] and first in lines[2]


def test_a_disk_that_lets_no_program_run(machine):
    machine.prelude = "pathlib.Path.chmod = lambda *_: None"
    cause, remedy, *_ = machine.error()
    assert "noexec" in cause and "XDG_CACHE_HOME" in remedy


def test_no_gxx(machine):
    (machine.bin / "g++").unlink()
    cause, remedy = machine.error()
    assert "g++ was not found" in cause and "without root" in remedy
    machine.environment["CXX"] = str(machine.gxx(name="conda/x86_64-conda-c++"))
    machine.build()
    machine.libraries()[0].unlink()
    machine.environment["NVCC_CCBIN"] = "g++-99"
    assert "NVCC_CCBIN=g++-99 is no compiler" in machine.error()[0]


@pytest.mark.parametrize("call", ["tempfile.TemporaryFile", "tempfile.mkdtemp", "os.fsync"])
def test_a_disk_that_fills_under_our_own_writes(machine, call):
    machine.prelude = (
        f"import os, tempfile\ndef full(*_, **__): raise OSError(28, '')\n{call} = full"
    )
    assert f"{machine.cache} is full" in machine.error()[0] and not machine.libraries()


def test_a_full_cache_gives_way_to_the_temporary_folder(machine):
    machine.prelude = (
        "import os\ndef reserve(file, *_):\n"
        f"    if {str(machine.cache)!r} in os.readlink(f'/proc/self/fd/{{file}}'):\n"
        "        raise OSError(122, 'Disk quota exceeded')\n"
        "os.posix_fallocate = reserve"
    )
    machine.build()
    assert not machine.libraries()


def test_a_library_that_does_not_load(machine):
    machine.compilers_do('while [ "$1" != -o ]; do shift; done; echo no ELF file > "$2"')
    cause, remedy, first = machine.error()
    assert "does not load" in cause and "Delete it" in remedy and "ELF" in first
    text = "libstdc++.so.6: version `GLIBCXX_3.4.30' not found"
    assert "conda install" in diagnosis.of_loading(Path("a.so"), text)
    assert "noexec" in diagnosis.of_loading(
        Path("a.so"), "failed to map segment from shared object"
    )


@pytest.mark.parametrize(
    "banner",
    [
        "g++ (Ubuntu 13.3.0-6ubuntu2~24.04.1) 13.3.0",
        "g++ (GCC) 13.3.0 20231218 (Red Hat 13.3.0-3)",
        "x86_64-conda-linux-gnu-g++ (crosstool-NG 1.24.0) 13.3.0",
    ],
)
def test_the_compilers_version_is_not_its_vendors(banner):
    assert Toolchain(None, "/bin/g++", banner, "ninja").cxx_name == "g++ 13.3.0 (/bin/g++)"
