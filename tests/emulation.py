"""The GPU path on the host: the real reader, planner and kernel arithmetic, on CPU tensors."""

import contextlib
import ctypes
import io
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from torchdali.cuda import decoders, nvdec
from torchdali.cuda.gpu import Gpu, gpu_for
from torchdali.cuda.jpeg_decoder import JpegDecoder
from torchdali.loader import options
from torchdali.media.video import pyav
from torchdali.native.abi import CSRC, STRUCTS, memory_at
from torchdali.native.library import Library, address_of

_STAND_INS = Path(__file__).parent / "csrc"
DECODER_SOURCES = [
    *sorted(path for path in CSRC.glob("jpeg/**/*.cpp") if path.parent.name != "nvjpeg"),
    CSRC / "common/error.cpp",
    *(_STAND_INS / f"host_{name}.cpp" for name in ("decode", "device")),
]
PNG_SOURCES = sorted(CSRC.glob("png/*.cpp"))
PNG_KERNELS = _STAND_INS / "host_png.cpp"
SOURCES = [
    *DECODER_SOURCES,
    *PNG_SOURCES,
    PNG_KERNELS,
    *sorted(CSRC.glob("pipeline/*.cpp")),
    *sorted(CSRC.glob("io/*.cpp")),
    *(_STAND_INS / f"host_{name}.cpp" for name in ("augment", "probes")),
]


def build_library(target):
    compiler = ["g++", "-std=c++17", "-ffp-contract=off", "-fPIC", "-pthread", f"-I{CSRC}"]
    with tempfile.TemporaryDirectory() as folder:

        def compiled(source):
            output = Path(folder, f"{SOURCES.index(source)}.o")
            # Only the kernels and the search for markers are worth the optimiser's time.
            is_hot = source.stem in ("host_augment", "host_decode", "host_png", "scan")
            level = "-O3" if is_hot else "-O1"
            subprocess.run([*compiler, level, "-c", source, "-o", output], check=True)
            return output

        with ThreadPoolExecutor(2) as threads:
            objects = list(threads.map(compiled, SOURCES))
        subprocess.run([*compiler, "-shared", *objects, "-o", target], check=True)
    return Library(target)


@contextlib.contextmanager
def counting_launches(gpu):
    """Gives a list that gets the number of images in each launch of the augmentation kernels."""
    counts, hook = [], ctypes.c_void_p.in_dll(ctypes.CDLL(gpu.library.path), "host_on_launch")
    count = ctypes.CFUNCTYPE(None, ctypes.c_int)(counts.append)
    hook.value = address_of(count)
    try:
        yield counts
    finally:
        hook.value = None


class Done:
    def synchronize(self):
        pass


class HostGpu(Gpu):
    def __init__(self, library):
        self.device = torch.device("cpu", 0)
        self.memory = 80 << 30
        self.library = library

    def current_stream(self):
        return 0

    side_stream = upload_stream = current_stream

    def select(self):
        return contextlib.nullcontext()

    def adopt_thread(self):
        pass

    def activate(self):
        return contextlib.nullcontext()

    def mark(self, sleeps=True):
        return Done()

    def pinned(self, size, dtype=torch.uint8):
        return torch.empty(size, dtype=dtype)

    def keep_until_copied(self, pinned):
        pinned.fill_(0xA5)

    def scratch(self, size):
        return super().scratch(size).fill_(0xA5)  # so that a read of unwritten memory shows


class HostNvJpeg(JpegDecoder):
    """Takes the layouts that the engines give as RGB, and fails on files that hold `FAILS`."""

    FAILS = b"nvJPEG fails on this file"

    def __init__(self, copy=ctypes.memmove):
        self.copy, self._callback = copy, nvjpeg_function(self.submit)
        function = address_of(self._callback)
        super().__init__("nvjpeg", "nvJPEG emulated", 3, {"GREY", "444"}, function, 0, True)

    def submit(self, jpegs, stream):
        for jpeg in jpegs:
            data = ctypes.string_at(int(jpeg["data"]), int(jpeg["size"]))
            jpeg["decoded"] = self.FAILS not in data
            if jpeg["decoded"] and not jpeg["planar"]:
                pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
                write_plane(jpeg, 0, pixels.reshape(len(pixels), -1), self.copy)


def nvjpeg_function(submit):
    """A `td_nvjpeg_decode` that calls `submit` with the `TdJpeg`s and the stream."""
    kind, pointer = STRUCTS["TdJpeg"], ctypes.c_void_p

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, ctypes.c_int64, pointer)
    def decode(_, jpegs, count, stream):
        submit(np.frombuffer(memory_at(jpegs, count * kind.itemsize), kind), stream)
        return 0

    return decode


class HostNvdec(nvdec.Nvdec):
    """Writes PyAV's planes as the engines lay theirs out, and fails on files named `FAILS`."""

    FAILS = "nvdec-fails"

    def __init__(self):
        self.description = "NVDEC emulated"
        self.sessions = 2
        self._sizes = set()  # those that it has made a decoder for

    def _limits_of(self, codec, depth):
        return np.array((1, 48, 16, 4096, 4096, 4096**2), STRUCTS["TdLimits"])

    def decode(self, run, address, gate):
        if self.FAILS in run.video.path:
            raise RuntimeError("it was told to")
        form = run.video.format
        if (form.width, form.height) not in self._sizes:
            with gate.passing():
                self._sizes.add((form.width, form.height))
        frames = np.empty((len(run.frames), form.nbytes), np.uint8)
        pyav.decode(run, frames)
        for number, frame in enumerate(frames):
            luma, *chroma = form.planes(frame)
            samples = np.concatenate([luma.ravel(), np.stack(chroma, 2).ravel()])
            samples <<= 16 - form.depth if form.depth > 8 else 0
            ctypes.memmove(address + number * form.nbytes, samples.ctypes.data, form.nbytes)


def write_plane(jpeg, plane, rows, copy=ctypes.memmove):
    data = np.pad(rows, ((0, 0), (0, jpeg["pitch"][plane] - rows.shape[1]))).tobytes()
    copy(int(jpeg["plane"][plane]), data, len(data))


def _copy_to_gpu(address, data, size):
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuMemcpyHtoD_v2(ctypes.c_uint64(address), data, ctypes.c_size_t(size)) == 0
    torch.cuda.synchronize()


def ensure_exact_decoder(monkeypatch):
    """Only the engines give Pillow's exact pixels. On a GPU without them, a stand-in does."""
    gpu = gpu_for(torch.device("cuda", 0))
    if not decoders.choose(gpu, "nvjpeg").has_engines:
        decoder = HostNvJpeg(_copy_to_gpu)
        monkeypatch.setattr(decoders, "_nvjpeg", lambda _: decoder)


def emulate(monkeypatch, gpu):
    """Makes device="cuda" run on `gpu`. device="cpu" still runs the CPU back end."""
    decoder = HostNvJpeg()
    monkeypatch.setattr(
        options,
        "current_device",
        lambda wanted, _: torch.device("cpu") if wanted == "cpu" else gpu.device,
    )
    monkeypatch.setattr(options.Options, "on_gpu", property(lambda o: o.device.index == 0))
    monkeypatch.setattr(decoders, "_nvjpeg", lambda _: decoder)
    monkeypatch.setattr(nvdec, "_open", lambda _: HostNvdec())
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(options, "gpu_for", lambda _: gpu)


def device_at(place):
    """A `device=` for the rest of this process. `place` is one, or the path of a host library."""
    if place == "cpu":
        return "cpu"
    if place == "cuda":
        return "cuda:0"  # which all ranks share
    emulate(pytest.MonkeyPatch(), HostGpu(Library(Path(place))))
    return "cuda"
