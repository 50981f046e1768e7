"""What is built, for which GPUs, and with how many compilers at once."""

import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.native.stand_ins import KNOWN, SUCCEED, script
from torchdali.core import cgroups
from torchdali.native import resources, sources, stamp


def test_a_build_covers_the_gpu_here_shows_its_progress_and_keeps_its_log(machine):
    machine.gpu(86)
    machine.csrc = sources.CSRC
    machine.compilers_do(f"echo a warning of nvcc; {SUCCEED}")
    result = machine.build()
    (library,) = machine.libraries()
    units = [name for name in sources.files() if not name.endswith(".h")]
    assert len(machine.compiled("-c")) == len(units)
    assert machine.targets() == [["sm_86"]] * sum(name.endswith(".cu") for name in units)
    assert all(f"s  {name}\n" in result.stderr for name in units)
    assert f"[{len(units) + 1}/{len(units) + 1}]" in result.stderr
    assert str(library) in result.stdout and str(library.with_suffix(".log")) in result.stderr
    assert library.with_suffix(".log").read_text().count("a warning of nvcc") == len(units) + 1


def test_a_quiet_compiler_is_reported_and_a_stuck_one_stopped(machine):
    machine.compilers_do("sleep 100")
    machine.prelude = "build_process.HEARTBEAT_SECONDS, build_process.QUIET_SECONDS = 0.05, 1"
    result = machine.run("build")
    assert result.returncode == 1
    assert "still compiling" in result.stderr and "did not finish" in result.stderr


def test_without_a_gpu_one_library_serves_all_and_needs_no_compiler_later(machine):
    machine.gpu(0, cuda=0, status=100)
    machine.nvcc(known=(70, *KNOWN))
    machine.build()
    assert machine.targets()[0] == [*(f"sm_{one}" for one in KNOWN), "compute_120"]
    machine.without_compilers()
    for architecture in (75, 89, 103, 130):
        machine.gpu(architecture)
        assert str(machine.libraries()[0]) in machine.build().stdout
    for architecture, cuda in ((70, 13000), (110, 13000), (90, 12080)):
        machine.gpu(architecture, cuda)
        assert "nvcc was not found" in machine.error()[0]


@pytest.mark.parametrize("words", [["80,90"], ["8.0;9.0+PTX"], ["sm_90a", "--arch", "8.0"]])
def test_architectures_as_people_write_them(machine, words):
    machine.build("--arch", *words)
    machine.build()
    assert machine.targets() == [["sm_80", "sm_90"]] * 2 and len(machine.compiled()) == 1


@pytest.mark.parametrize("word", ["9", "hopper", "90;rm", ""])
def test_other_architectures_are_refused(machine, word):
    result = machine.run("build", "--arch", word)
    assert result.returncode == 2 and "is not like 90" in result.stderr


def test_the_first_nvcc_that_fits_is_taken(machine):
    machine.nvcc(release="11.8", known=(75, 80, 86))
    fitting = machine.nvcc(folder=machine.bin)
    assert f"nvcc 13.0 ({fitting})" in machine.build().stderr


def test_nvccs_own_variable_names_the_host_compiler(machine):
    other = machine.gxx("11.1.0", "gcc-11/g++")
    (machine.bin / "g++").write_text("exit 1")
    machine.environment.update(NVCC_CCBIN=str(other.parent), CXX="icpx", CC="icx")
    machine.build()
    (command, _) = machine.compiled("--fmad=false")
    assert f"-ccbin={other} " in command and command.count("-ccbin") == 1


def test_a_torch_without_cuda_builds_too(machine):
    machine.environment["TORCH_CUDA"] = ""
    machine.build()
    assert machine.targets() == [["sm_90"]] * 2


def test_a_wrapper_scripts_toolkit_is_the_one_that_it_reports(machine):
    real = machine.root / "elsewhere/targets/x86_64-linux"
    for name in ("include/cuda.h", "lib/libcudart_static.a"):
        script(real / name, "")
    # The toolkit from PyPI names lib64 and has lib.
    settings = f'#$ INCLUDES="-I{real}/include"\n#$ LIBRARIES=  "-L{real}/lib64"'
    report = f'[ "$1" = --dryrun ] && echo {shlex.quote(settings)} >&2 && exit'
    machine.compiler(machine.toolkit / "bin/nvcc", "", f"{report}\n[ $# = 1 ] && exit")
    machine.compilers_do(f"ls include0/cuda.h lib/libcudart_static.a || exit 1; {SUCCEED}")
    machine.build()
    assert all("-Iinclude0" in command for command in machine.compiled("-c"))


def test_ninja_need_not_be_on_the_path(machine):
    machine.build()
    machine.libraries()[0].unlink()
    machine.prelude = "import importlib.metadata as m; m.distributions = lambda name: ()"
    assert machine.error()[1] == "Run: pip install ninja"


@pytest.mark.parametrize("jobs", [1, 3])
def test_no_more_compilers_run_than_allowed(machine, jobs):
    marks = shlex.quote(str(machine.root / "tmp"))
    counts = machine.root / "counts"
    count = f"ls {marks} | wc -l >> {shlex.quote(str(counts))}"
    machine.compilers_do(f"touch {marks}/$$; sleep 0.03; {count}; rm {marks}/$$; {SUCCEED}")
    assert f"{jobs} at a time" in machine.build("--jobs", str(jobs)).stderr
    assert 1 <= max(map(int, counts.read_text().split())) <= jobs


GB = 1 << 30
V2, V1 = "sys/fs/cgroup/job", "sys/fs/cgroup/memory"


@pytest.mark.parametrize(
    ("free", "files", "jobs"),
    [
        (100, {}, 6),
        (3.5, {}, 3),
        (0.2, {}, 1),
        (100, {f"{V2}/step/memory.max": "max"}, 6),
        (100, {f"{V2}/memory.max": 5 * GB, f"{V2}/memory.current": 3 * GB}, 2),
        (
            100,
            {
                f"{V2}/memory.max": 5 * GB,
                f"{V2}/memory.current": 5 * GB,
                f"{V2}/memory.stat": f"active_file 7\ninactive_file {4 * GB}",
            },
            4,
        ),
        (100, {f"{V1}/memory.limit_in_bytes": 4 * GB, f"{V1}/memory.usage_in_bytes": GB}, 3),
    ],
)
def test_jobs_fit_the_free_memory(tmp_path, monkeypatch, free, files, jobs):
    system = {
        "proc/meminfo": f"MemTotal: 999999999 kB\nMemAvailable:  {int(free * 2**20)} kB",
        "proc/self/cgroup": "5:cpu,cpuacct:/job\n4:memory:/docker/1f\n0::/job/step",
    }
    for name, text in {**system, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups.os, "sched_getaffinity", lambda _: range(6))
    assert resources.jobs() == jobs


@given(st.binary(max_size=200), st.data())
def test_a_library_that_is_cut_or_changed_anywhere_has_no_stamp(tmp_path_factory, body, data):
    path = tmp_path_factory.mktemp("stamp") / "library.so"
    stamp.write(path, body, made := stamp.BuildStamp("s", "c", (13, 0), (80, 90), False))
    assert stamp.read(path) == made
    whole = path.read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        assert stamp.read(path) is None


@pytest.fixture
def prebuilt(machine):
    machine.build("--arch", "all")
    path = machine.libraries()[0].rename(machine.root / "prebuilt.so")
    shutil.rmtree(machine.cache)
    machine.calls.unlink()
    return path


def test_the_wheels_library_needs_no_compiler_and_no_cache(machine, prebuilt):
    machine.without_compilers()
    assert f"prebuilt for sm_75 to sm_120 and PTX with CUDA 13.0: {prebuilt}" in (
        machine.build().stdout
    )
    assert not machine.cache.exists()


def test_with_a_cuda_12_driver_the_wheel_builds_or_says_why(machine, prebuilt):
    machine.gpu(90, cuda=12040)
    lines = machine.error()
    assert "too new for the driver" in lines[0] and "580 or newer" in lines[-1]
    machine.nvcc(release="12.9")
    assert "built here for sm_90 with CUDA 12.9" in machine.build().stdout


def test_a_damaged_or_outdated_wheel_is_never_loaded(machine, prebuilt):
    machine.prelude = "sources.FLAGS += ('-g',)"
    assert "built here" in machine.build().stdout
    machine.prelude = ""
    prebuilt.write_bytes(prebuilt.read_bytes()[:5000])
    machine.without_compilers()
    assert "damaged, so install the wheel again" in machine.error()[-1]
