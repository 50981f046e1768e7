"""Each way of installing, run from outside the checkout. `make test-install` names this file.

It needs the files of `make wheel`, git, a compiler, and an index that has setuptools. Each case has
a new environment, which borrows torch and the other requirements from this one.
"""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import types
import venv
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

from tests.emulation import HostGpu
from torchdali.cuda.files import Files
from torchdali.cuda.pipeline import Pipeline
from torchdali.cuda.trial_files import trial_jpeg
from torchdali.integrations.versions import OLDEST
from torchdali.native import toolchain
from torchdali.native.abi import CONSTANTS
from torchdali.native.library import Library

ROOT = Path(__file__).parent.parent
ARCHITECTURE = [] if torch.cuda.is_available() else ["--arch=90"]


def only(pattern):
    (found,) = ROOT.glob(f"dist/{pattern}")
    return found


class Place:
    def __init__(self, folder, cache, user_site=False):
        self.folder, self.home = folder, folder / "an environment"
        venv.create(self.home, system_site_packages=user_site)
        (self.site,) = self.home.glob("lib/python*/site-packages")
        borrowed = [entry for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
        (self.site / "borrowed.pth").write_text("\n".join(borrowed))
        self.environment = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            "XDG_CACHE_HOME": str(cache),
            "PYTHONUSERBASE": str(folder / "user"),
        }

    def run(self, *command):
        result = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def python(self, *arguments):
        return self.run(self.home / "bin/python", *arguments)

    def install(self, *arguments):
        self.python("-m", "pip", "install", "--no-deps", "--ignore-installed", *arguments)

    def does_the_main_job(self, below):
        """Gives the doctor's findings."""
        report = json.loads(self.python("-m", "torchdali", "doctor", "--json"))
        found = {check["name"]: check["detail"] for check in report["checks"]}
        assert f": {below}" in found["torchdali"]
        demo = self.python("-m", "torchdali", "demo", "--seconds", "0")
        assert demo.count("images/s") == 2 and (self.folder / "torchdali-demo.png").exists()
        assert demo.count("on cuda:0" if torch.cuda.is_available() else "on cpu") == 2
        return found


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("a cache")


@pytest.fixture
def checkout(tmp_path):
    """The sdist's files, which are a checkout's without the tests and docs."""
    subprocess.run(["tar", "-xf", only("*.tar.gz"), "-C", tmp_path], check=True)
    return next(tmp_path.glob("torchdali-*")).rename(tmp_path / "a checkout")


def fat_binaries(data):
    """What each of NVIDIA's containers in a library holds."""
    for start in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), data):
        at, held = start.end() + 8, set()
        end = at + struct.unpack_from("<Q", data, start.end())[0]
        while at < end:
            kind, header, size, architecture = struct.unpack_from("<H2xIQ12xI", data, at)
            held.add(("PTX" if kind == 1 else "code", architecture))
            at += header + size
        yield held


def test_the_wheel_is_small_for_any_python_and_holds_every_architecture(tmp_path):
    wheel = only("*.whl")
    assert "-py3-none-manylinux" in wheel.name and wheel.stat().st_size < 20e6
    shutil.unpack_archive(wheel, tmp_path, "zip")
    (library,) = tmp_path.rglob("*.so")
    needed = subprocess.check_output(["readelf", "-d", library], text=True)
    assert "libc.so" in needed and not re.search(
        r"libstdc|libcuda|libpython|libtorch|libc10|PATH", needed
    )
    exported = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    assert "td_error" in exported and all(" td_" in line for line in exported.splitlines())
    known = [one for one in toolchain.find_nvcc().architectures if one >= 75]
    expected = {*(("code", one) for one in known), ("PTX", max(known))}
    with_kernels = [held for held in fat_binaries(library.read_bytes()) if held == expected]
    assert len(with_kernels) == len(list(ROOT.glob("csrc/**/*.cu")))


def test_the_wheels_own_cpp_runtime_works_next_to_torchs(tmp_path):
    """Its threads read files, and its exceptions become errors."""
    shutil.unpack_archive(only("*.whl"), tmp_path, "zip")
    library = Library(next(tmp_path.rglob("*.so")))
    files = Files([np.frombuffer(trial_jpeg("420"), np.uint8)] * 64, [""] * 64, None)
    nothing = types.SimpleNamespace(for_request=lambda: (0, 0, 0, 0))
    Pipeline(HostGpu(library)).run_files(files, None, 0, nothing)
    assert set(files.table["layout"]) == {CONSTANTS["420"]} and set(files.table["width"]) == {75}
    with pytest.raises(RuntimeError, match="nowhere: cannot open"):
        library.nvjpeg_open(b"/nowhere")


def test_the_wheel_runs_without_a_compiler_and_leaves_nothing(tmp_path):
    place = Place(tmp_path, tmp_path / "cache")
    before = set(place.home.rglob("*"))
    place.install(only("*.whl"))
    place.environment.update(PATH="/nowhere", NVCC_CCBIN="/nowhere")
    assert "prebuilt for sm_75" in place.run(place.home / "bin/torchdali", "build")
    assert "prebuilt for sm_75" in place.does_the_main_job(place.site)["library"]
    assert not list(tmp_path.glob("cache/torchdali/*.so"))
    place.python("-m", "pip", "uninstall", "-y", "torchdali")
    assert set(place.home.rglob("*")) == before


@pytest.mark.parametrize("way", ["sdist", "git", "user", "target", "editable"])
def test_from_source(tmp_path, cache, checkout, way):
    (outside := tmp_path / "outside").mkdir()
    place = Place(outside, cache, user_site=way == "user")
    below = {"user": outside / "user", "target": outside / "target", "editable": checkout}
    if way == "git":
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
            place.run("git", "-C", checkout, *words)
    if way == "target":
        place.environment["PYTHONPATH"] = str(below[way])
    place.install(
        *{
            "sdist": [only("*.tar.gz")],
            "git": [f"git+{checkout.as_uri()}"],
            "user": ["--user", checkout],
            "target": ["--target", outside / "target", checkout],
            "editable": ["-e", checkout],
        }[way]
    )
    if way != "editable":
        shutil.rmtree(checkout)
    place.python("-m", "torchdali", "build", *ARCHITECTURE)
    assert "built here" in place.does_the_main_job(below.get(way, place.site))["library"]
    # Every way ships the same sources, so all share one library.
    assert len(list(cache.glob("torchdali/*.so"))) == 1


def test_the_toolchain_extra_needs_no_system_toolkit(tmp_path):
    """Here torch's CUDA runtime lies in another folder than the extra's nvcc, as with --user."""
    place = Place(tmp_path, tmp_path / "a cache")
    place.python("-m", "pip", "install", f"torchdali[toolchain] @ {only('*.tar.gz').as_uri()}")
    (tmp_path / "bin").mkdir()
    for name in ("g++", "gcc", "as", "ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    place.environment.update(PATH=str(tmp_path / "bin"), CUDA_HOME="")
    place.python("-m", "torchdali", "build", *ARCHITECTURE)
    found = place.does_the_main_job(place.site)
    assert "/nvidia/cu" in found["compiler"] and "built here" in found["library"]


def test_shards_are_read_with_the_oldest_versions_that_the_extras_allow(tmp_path):
    root = zipfile.Path(only("*.whl"))
    (details,) = (one for one in root.iterdir() if one.name.endswith(".dist-info"))
    extras = [{"extra": name} for name in ("lmdb", "tfrecord", "remote", "s3")]
    oldest = {
        str(one).partition(";")[0].replace(">=", "==")
        for one in map(Requirement, PathDistribution(details).requires)
        if one.name == "google-crc32c" or (one.marker and any(map(one.marker.evaluate, extras)))
    }
    assert len(oldest) == 5 and all("==" in one for one in oldest)
    place = Place(tmp_path, tmp_path / "cache")
    # The S3 server needs a boto3 that agrees with that s3fs.
    place.python(
        "-m", "pip", "install", "--ignore-installed", *oldest, "aiobotocore[boto3]==2.11.2"
    )
    files = [
        ROOT / f"tests/datasets/shards/test_{name}.py" for name in ("lmdb", "tfrecords", "remote")
    ]
    place.python("-m", "pytest", "-q", "-m", "not gpu", *files)


def test_the_oldest_lightning_and_accelerate_that_are_not_refused(tmp_path):
    """One program checks the wheel's entry points and runs the tests, since imports are slow."""
    place = Place(tmp_path, tmp_path / "cache")
    versions = [f"{name}=={version}" for name, version in OLDEST.items()]
    place.install("--no-compile", only("*.whl"), *versions)
    code = f"""if True:
        import sys, accelerate, lightning, pytest, pytorch_lightning
        for name, version in {OLDEST}.items():
            assert sys.modules[name].__version__ == version
        for is_imported in False, True:
            for package in lightning, pytorch_lightning:
                callbacks = package.Trainer(accelerator="cpu").callbacks
                assert ("Torchdali" in str(callbacks)) is is_imported
            import torchdali
        sys.exit(pytest.main(sys.argv[1:]))
    """
    files = [ROOT / f"tests/integrations/test_{name}.py" for name in ("lightning", "accelerate")]
    chosen = "test_accelerate and not two_ranks and not before_or_after"
    chosen += " or epochs-True or steps-True or lit-True-Stream"
    options = "-q", "--assert=plain", "-m", "not gpu", "-k", chosen
    assert " passed" in place.python("-c", code, *options, *files)


def test_an_earlier_builds_files_are_not_shipped(tmp_path, cache, checkout):
    (stale := checkout / "build/lib/torchdali/csrc/deleted.cpp").parent.mkdir(parents=True)
    stale.touch()
    place = Place(tmp_path, cache)
    place.install(checkout)
    shipped = {path.name for path in place.site.glob("torchdali/csrc/**/*.cpp")}
    assert shipped == {path.name for path in ROOT.glob("csrc/**/*.cpp")}
