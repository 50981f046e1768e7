"""The loader's stages as functions of a batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from torchdali.loader.gpu_collate import GpuCollate
from torchdali.media.encoded import EncodedImage

__all__ = ["decode_jpeg"]


def decode_jpeg(
    files: Iterable[Any], device: torch.device | str | int | None = None, decoder: str = "auto"
) -> list[torch.Tensor]:
    """Each file's bytes as a uint8 [3, H, W] tensor, ready on the current stream.

    Files in other formats are decoded too, by Pillow.
    """
    if isinstance(files, (bytes, bytearray, memoryview, str)):
        raise TypeError("decode_jpeg takes a list of files. For one, call decode_jpeg([data])[0].")
    images = [EncodedImage(file) for file in files]
    collate = GpuCollate(device=device, decoder=decoder, collate_fn=list, seed=0)
    return collate(images) if images else []
