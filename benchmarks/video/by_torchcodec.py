"""The same random clips from torchcodec, on the CPU and on CUDA."""

import collections
import ctypes.util
import functools
import importlib.util
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
from torch.utils import data

from benchmarks.measure import steady_runs
from benchmarks.video.peers import RandomClips, in_torchs_loader, normalised
from benchmarks.video.workload import BATCH

CUDA_THREADS = 7, 14  # one and two for each engine of an H100
_LINKED = "TORCHDALI_BENCH_FFMPEG"


def is_installed():
    return importlib.util.find_spec("torchcodec") is not None


def environment_with_ffmpeg(folder):
    """One in which torchcodec finds PyAV's FFmpeg through links in `folder`, if it needs one."""
    if not is_installed() or _LINKED in os.environ or ctypes.util.find_library("avcodec"):
        return None
    for library in Path(av.__file__).parents[1].glob("av.libs/*"):
        (folder / library.name).symlink_to(library)
        if found := re.match(r"(lib(?:av|sw)\w+)-\w+(\.so\.\d+)", library.name):
            (folder / "".join(found.groups())).symlink_to(library)
    path = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    # torchcodec opens the driver's library by a name that containers often lack.
    for place in [*path, "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"]:
        if (driver := Path(place, "libnvcuvid.so.1").absolute()).exists():
            (folder / "libnvcuvid.so").symlink_to(driver)
            break
    return os.environ | {
        _LINKED: "1",
        "LD_LIBRARY_PATH": ":".join([str(folder), *filter(None, path)]),
    }


class Clips(RandomClips):
    def __init__(self, workload, name, device):
        from torchcodec.decoders import VideoDecoder

        super().__init__(workload, name)
        options = {"device": device, "seek_mode": "approximate", "num_ffmpeg_threads": 1}
        self.open = functools.partial(VideoDecoder, **options)

    def frames(self, path):
        video = self.open(path)
        first = random.randrange(len(video) - self.span + 1)
        return video.get_frames_in_range(first, first + self.span, self.stride).data


def _is_missing():
    if not is_installed():
        print("torchcodec is not installed, so it is left out.", flush=True)
    return not is_installed()


def on_cpu(workload, name):
    if _is_missing():
        return {}
    return {f"{name}, torchcodec, CPU": in_torchs_loader(workload, Clips(workload, name, "cpu"))}


def on_cuda(workload, name, threads):
    """Where the GPU does not take the codec, torchcodec decodes on those threads' cores."""
    if _is_missing():
        return {}
    dataset = Clips(workload, name, "cuda")

    def batches():
        ahead = collections.deque()
        while True:
            ahead += [pool.submit(dataset.__getitem__, 0) for _ in range(2 * BATCH - len(ahead))]
            yield data.default_collate([ahead.popleft().result() for _ in range(BATCH)])

    with ThreadPoolExecutor(threads) as pool:
        runs = steady_runs(workload, normalised(batches()))
        pool.shutdown(cancel_futures=True)
    return {f"{name}, torchcodec, CUDA, {threads} threads": runs}
