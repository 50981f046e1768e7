"""Choosing a GPU's image decoder, and checking its pixels before it is trusted."""

from __future__ import annotations

import functools
import math
import threading
import warnings

import numpy as np
import torch

from torchdali.cuda import jpeg_decoder
from torchdali.cuda.backend import Backend
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.jpeg_decoder import LAYOUTS, JpegDecoder
from torchdali.cuda.trial_files import pillow_pixels, trial_files
from torchdali.pipeline.request import decoding_of
from torchdali.pipeline.result import Result

DECODERS = ("auto", "cuda", "nvjpeg", "nvdec", "cpu")
_choosing = threading.Lock()


def check_name(decoder: str) -> None:
    if decoder not in DECODERS:
        raise ValueError(f"decoder={decoder!r} is not available. Use one of {DECODERS}.")


def choose(gpu: Gpu, decoder: str) -> JpegDecoder | None:
    """None stands for Pillow alone. benchmarks/README.md shows why "auto" is our decoder."""
    if decoder == "cpu":
        return None
    with _choosing, gpu.activate():
        found = _nvjpeg(gpu) if decoder == "nvjpeg" else _ours(gpu)
    if isinstance(found, str):
        raise RuntimeError(f'decoder="nvjpeg" is not available: {found}')
    return found


@functools.cache
def _ours(gpu: Gpu) -> JpegDecoder:
    return checked(gpu, jpeg_decoder.ours())


@functools.cache
def _nvjpeg(gpu: Gpu) -> JpegDecoder | str:
    """The better of nvJPEG's back ends, or why there is none."""
    for engines in (True, False):
        try:
            return checked(gpu, jpeg_decoder.nvjpeg(gpu, engines))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            problem = str(error)
    return problem


def checked(gpu: Gpu, decoder: JpegDecoder) -> JpegDecoder:
    """Leaves to Pillow each layout for which the decoder's pixels are not Pillow's.

    nvJPEG reports success on output that is wrong, and its engines differ between GPUs. Our own
    kernels are built by whichever compiler the machine has.
    """
    layouts, files = zip(*trial_files(decoder.layouts), strict=True)
    request = decoding_of([np.frombuffer(file, np.uint8) for file in files], layouts)
    with gpu.activate():
        backend = Backend(gpu)
        backend.jpeg, backend.pixel_limit = decoder, lambda: math.inf
        # A file that the decoder turns down goes to Pillow, and into a piece of its own.
        backend.run(request, result := Result())
        on_host = [piece.pixels.to("cpu", non_blocking=True) for piece in result.pieces]
        gpu.mark().synchronize()

    expected = pillow_pixels(files)
    pixels = np.zeros(expected.shape, int)
    for piece, own in zip(result.pieces, on_host, strict=True):
        pixels[piece.slots] = own.permute(0, 2, 3, 1).numpy()
    errors = np.abs(pixels - expected).max((1, 2, 3))
    if wrong := {name for at, name in enumerate(layouts) if errors[at] > decoder.most_error}:
        decoder.layouts -= wrong
        if not wrong.isdisjoint(LAYOUTS):  # one example of each says too little of the others then
            decoder.layouts &= {*LAYOUTS}
        warnings.warn(
            f"{decoder.description} gives wrong pixels on this GPU for these kinds of file: "
            f"{', '.join(sorted(wrong))}. So Pillow decodes them, more slowly. A newer driver may "
            "mend it.",
            stacklevel=2,
        )
    return decoder
