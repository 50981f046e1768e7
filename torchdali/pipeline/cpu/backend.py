"""This is the CPU back end's entry for a whole request: it decodes, draws and runs the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from torchdali.core.errors import DecodeError, SizeError
from torchdali.core.worker_status import now_loading
from torchdali.media.image.encoded import EncodedImage
from torchdali.media.video.clip import EncodedClip, laid_out
from torchdali.pipeline import cpu
from torchdali.pipeline.cpu.images import as_tensor
from torchdali.pipeline.form import size_of
from torchdali.pipeline.request import Request
from torchdali.pipeline.result import Piece, Result

# Drawing costs about as much for many images as for one, so images are decoded ahead up to so
# many pixels. More would push them out of the processor's cache.
_PIXELS_AHEAD = 1 << 20


def run_request(request: Request, result: Result) -> Iterator[tuple[int, list[Any]]]:
    """Gives the number of each good source, and its views. Counts and failures go to `result`.

    Pixels may also be given as PIL images.
    """
    for numbers, images in _decoded_runs(request, result):
        try:
            outputs = request.outputs_of(np.array(numbers), *np.array([*map(size_of, images)]).T)
        except SizeError as error:
            raise ValueError(f"{request.names[numbers[error.row]]}: {error}.") from None
        programs = cpu.programs_by_source(outputs, len(numbers))
        for number, image, views in zip(numbers, images, programs, strict=True):
            finished = cpu.run_programs(image, views)
            result.augmented["cpu"] += 1
            yield number, laid_out(finished, request.layout) if request.layout else finished


def run_into(request: Request, result: Result) -> None:
    """Adds the request's images to `result`, each as a piece of its own."""
    for number, views in run_request(request, result):
        for view, image in enumerate(views):
            pixels = as_tensor(image) if isinstance(image, Image.Image) else image
            slots = request.slots[[number]] + view
            is_tv_image = isinstance(pixels, tv_tensors.Image)
            result.pieces.append(Piece(pixels.as_subclass(torch.Tensor)[None], slots, is_tv_image))


def _decoded_runs(request: Request, result: Result) -> Iterator[tuple[list[int], list[Any]]]:
    image: Any
    numbers, images, pixels = [], [], 0
    for number, (source, name) in enumerate(zip(request.sources, request.names, strict=True)):
        now_loading(name)
        if isinstance(source, np.ndarray) and source.ndim > 1:
            image = torch.tensor(source, device="cpu").movedim(-1, -3)
        elif isinstance(source, (Image.Image, torch.Tensor)):
            image = source
        else:
            if not isinstance(source, EncodedClip):
                source = EncodedImage.unread(source, request.exif_transpose, name)
            try:
                image = source.decode(result.notes)
            except DecodeError as error:
                result.failures[request.slots.item(number)] = error.detached()
                continue
            result.count(getattr(source, "decoded_format", None), "cpu")
        numbers.append(number)
        images.append(image)
        pixels += math.prod(size_of(image)) * (len(image) if request.layout else 1)
        if pixels >= _PIXELS_AHEAD:
            yield numbers, images
            numbers, images, pixels = [], [], 0
    if numbers:
        yield numbers, images
