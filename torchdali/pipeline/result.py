"""A result: what became of a batch's images, each known by its slot, a number in the batch."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.core.profiling import Stage


@dataclass
class Piece:
    """Finished images of one shape: row i of `pixels` is the image of `slots[i]`."""

    pixels: torch.Tensor
    slots: Ints
    tv_image: bool = False  # torchvision would give a `tv_tensors.Image`


@dataclass
class Result:
    """The finished images of a batch, the errors of its bad ones, and what the work took."""

    pieces: list[Piece] = field(default_factory=list)
    failures: dict[int, DecodeError] = field(default_factory=dict)
    # A `Counter` is made and copied in Python, which each batch would pay for.
    decoded: defaultdict[str, int] = field(default_factory=partial(defaultdict, int))
    # Those of `decoded` that are image files, by format and decoder.
    formats: defaultdict[tuple[str, str], int] = field(default_factory=partial(defaultdict, int))
    augmented: defaultdict[str, int] = field(default_factory=partial(defaultdict, int))
    seconds: defaultdict[str, float] = field(default_factory=partial(defaultdict, float))
    # Warnings by topic. They travel with the batch so that the caller's thread gives each once.
    notes: dict[str, str] = field(default_factory=dict)
    packets: int = 0  # of video, fed to the executor's decoders
    # If cores were idle while the CPU decoded its last files: the GPU memory that waited for those.
    stalled_bytes: int = 0
    ready: Any = None  # while it is being made, the CUDA event after the kernels that are queued

    def withdraw(self, slots: Ints) -> None:
        """Drops those images, and keeps views of the runs between them."""
        kept = []
        for piece in self.pieces:
            cuts = np.flatnonzero(np.isin(piece.slots, slots)).tolist()
            for before, end in itertools.pairwise([-1, *cuts, len(piece.slots)]):
                if before + 1 < end:
                    run = slice(before + 1, end)
                    kept.append(Piece(piece.pixels[run], piece.slots[run], piece.tv_image))
        self.pieces = kept

    def count(self, file_format: str | None, decoder: str, number: int = 1) -> None:
        """Notes that so many sources have been decoded. A clip has no format."""
        self.decoded[decoder] += number
        if file_format:
            self.formats[file_format, decoder] += number

    def timed(self, stage: str) -> Stage:
        return Stage(stage, self.seconds)

    def add(self, other: Result) -> None:
        """Takes over its images, errors, counts and warnings."""
        self.pieces += other.pieces
        self.failures |= other.failures
        for ours, theirs in ((self.decoded, other.decoded), (self.augmented, other.augmented)):
            for name, count in theirs.items():
                ours[name] += count
        for kind, count in other.formats.items():
            self.formats[kind] += count
        self.stalled_bytes += other.stalled_bytes
        self.notes = other.notes | self.notes
        self.packets += other.packets
