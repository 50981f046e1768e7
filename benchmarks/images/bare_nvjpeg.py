"""The ceiling: nvJPEG's engines called directly, on files that are in pinned memory already.

It decodes to interleaved RGB with nvJPEG's own chroma, its fastest form, and does nothing else.
"""

import ctypes
import random
from ctypes import byref, c_void_p

import numpy as np
import torch
from PIL import Image

from benchmarks.measure import timed
from benchmarks.workload import BATCH
from torchdali.cuda.gpu import aligned
from torchdali.native.library import nvjpeg_candidates

_HARDWARE, _RGB_INTERLEAVED, _BATCHES_A_RUN = 3, 5, 120


def _batch(paths):
    files, pixels = [], []
    targets = np.zeros((len(paths), 8), np.int64)  # nvjpegImage_t: four planes, four pitches
    for target, path in zip(targets, paths, strict=True):
        with Image.open(path) as image:
            pixels.append(
                torch.empty(
                    image.height, aligned(3 * image.width, 256), dtype=torch.uint8, device="cuda"
                )
            )
        files.append(torch.from_numpy(np.fromfile(path, np.uint8)).pin_memory())
        target[0], target[4] = pixels[-1].data_ptr(), pixels[-1].stride(0)
    tables = np.array([file.data_ptr() for file in files]), np.array(list(map(len, files))), targets
    return [c_void_p(table.ctypes.data) for table in tables], (tables, files, pixels)


def bare(workload):
    nvjpeg = ctypes.CDLL(next(nvjpeg_candidates()))

    def call(name, *arguments):
        if status := getattr(nvjpeg, f"nvjpeg{name}")(*arguments):
            raise RuntimeError(f"nvjpeg{name} gave status {status}")

    paths = sorted(workload.root.glob("*/*"))
    batches = [_batch(random.Random(seed).sample(paths, BATCH)) for seed in range(12)]
    handle, state, stream = c_void_p(), c_void_p(), torch.cuda.Stream()
    call("CreateEx", _HARDWARE, None, None, 0, byref(handle))
    call("JpegStateCreate", handle, byref(state))
    call("DecodeBatchedInitialize", handle, state, BATCH, 1, _RGB_INTERLEAVED)
    call("DecodeBatchedPreAllocate", handle, state, BATCH, 1, 1, 0, _RGB_INTERLEAVED)

    def decode(count):
        for number in range(count):
            tables, _ = batches[number % len(batches)]
            call("DecodeBatched", handle, state, *tables, c_void_p(stream.cuda_stream))
        return count * BATCH

    decode(len(batches))
    return {"bare nvJPEG": [timed(lambda: decode(_BATCHES_A_RUN)) for _ in range(workload.runs)]}
