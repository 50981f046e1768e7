"""The options, hooks and fixtures that all the tests share."""

import functools
import gc
import os
from multiprocessing import spawn
from pathlib import Path

import hypothesis
import pytest
import torch

from tests import compiled, emulation, processes, videos
from tests.helpers import write_pictures
from tests.native import stand_ins
from torchdali.cli.sample_images import write_folder
from torchdali.cuda import jpeg_decoder, process_pool
from torchdali.media.video import index_store
from torchdali.native.library import Library

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")
    parser.addoption("--no-engines", action="store_true", help="hide the GPU's JPEG engines")
    parser.addoption("--mutations", type=int, default=3000, help="files that the fuzzer tries")


def pytest_configure(config):
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        # Each worker, and each program that it starts, would take a thread for every core.
        threads = max(torch.get_num_threads() // int(workers), 1)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        torch.set_num_threads(threads)
    if config.getoption("--no-engines"):
        create = jpeg_decoder.nvjpeg
        jpeg_decoder.nvjpeg = lambda gpu, engines: create(gpu, engines=False)


def pytest_collection_finish():
    # A million objects have been imported by now. Each full collection would visit them all, and
    # in a forked worker copy their pages.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.fixture(scope="session", autouse=True)
def _video_indexes(tmp_path_factory):
    """Keeps them out of the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_store, "cache_folder", lambda: folder)
        yield


@pytest.fixture(scope="session", autouse=True)
def _quick_spawning():
    """Spawned workers still get all by pickle and import torchdali anew, but not torch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spawn, "get_executable", lambda: os.fsencode(processes.warm_executable()))
        yield


@pytest.fixture(autouse=True)
def _no_decoding_processes_left():
    """They serve the whole process, so a test would find those of the tests before it."""
    yield
    process_pool.stop()


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Gives the path of one of the videos in `videos.KINDS`."""
    folder = tmp_path_factory.mktemp("videos")
    return functools.cache(lambda name: videos.make(folder, name))


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("TORCHDALI_TEST_DATA")
    if not folder:
        pytest.skip("needs the real files: set TORCHDALI_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of class folders: real photos if there are any, else generated ones."""
    folder = os.environ.get("TORCHDALI_TEST_DATA")
    return Path(folder, "imagenet") if folder else write_folder(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def photo_paths(photos):
    return sorted(map(str, photos.glob("*/*")))


@pytest.fixture(scope="session")
def host_library():
    """The path of the native library as it is built for the host."""
    inputs = emulation.__file__, *compiled.native_sources()
    return compiled.cached("libhost.so", emulation.build_library, *inputs)


@pytest.fixture
def emulated(monkeypatch, host_gpu):
    """A `device` on which the GPU's path runs on the host, even where there is a GPU."""
    emulation.emulate(monkeypatch, host_gpu)
    return "cuda"


@pytest.fixture(scope="session")
def host_gpu(host_library):
    return emulation.HostGpu(Library(host_library))


@pytest.fixture(scope="session")
def stand_in_driver():
    """A folder with a `libcuda.so.1` that tells of the GPU which the environment describes."""
    return compiled.cached(
        "libcuda.so.1", lambda path: stand_ins.build_driver(path.parent), stand_ins.__file__
    ).parent


@pytest.fixture
def machine(tmp_path, stand_in_driver):
    return stand_ins.Machine(tmp_path, stand_in_driver)


def _device(request, monkeypatch):
    if request.param == "emulated":
        emulation.emulate(monkeypatch, request.getfixturevalue("host_gpu"))
    elif request.param == "cuda":
        emulation.ensure_exact_decoder(monkeypatch)
    return "cpu" if request.param == "cpu" else "cuda"


_KERNELS = ["emulated", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=_KERNELS)
def kernel_device(request, monkeypatch):
    """A `device=` on which the kernels run."""
    return _device(request, monkeypatch)


@pytest.fixture
def launches(request, kernel_device):
    """The number of images in each launch of the augmentation kernels. Only the host can tell."""
    if request.node.get_closest_marker("gpu"):
        yield None
        return
    with emulation.counting_launches(request.getfixturevalue("host_gpu")) as counts:
        yield counts


@pytest.fixture(params=["cpu", *_KERNELS])
def device(request, monkeypatch):
    return _device(request, monkeypatch)


def _place(request):
    """Another process's argument for `emulation.device_at`."""
    if request.param == "emulated":
        return str(request.getfixturevalue("host_library"))
    return request.param


@pytest.fixture(params=_KERNELS)
def kernel_place(request):
    return _place(request)


@pytest.fixture(params=["cpu", *_KERNELS])
def place(request):
    return _place(request)


@pytest.fixture
def folder(tmp_path):
    """A small ImageFolder of 12 files in 3 classes, which the test may change."""
    return write_pictures(tmp_path / "folder")
