"""A request: some sources of pixels, and the outputs that a back end is to make of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from torchdali.core.draws import Floats, Ints, Keys
from torchdali.media.video.clip import EncodedClip
from torchdali.pipeline.form import Form
from torchdali.pipeline.operands import NO_OPERANDS, Buffer
from torchdali.pipeline.ops import OUTPUT, rows_of

_RGB_BYTES = Form("tensor", torch.uint8, 3)


class OutputGroup(NamedTuple):
    """Outputs that fill the same place in their samples, and so are stacked together."""

    form: Form
    sources: Ints  # for each output, the number of the source that it is made from
    view: int  # an output's slot is so far past that of its source
    height: Ints  # of each finished output
    width: Ints


class Outputs(NamedTuple):
    """A request's outputs, numbered through the groups in order, and the rows that make them."""

    groups: list[OutputGroup]
    rows: Floats  # see `pipeline.ops`
    operands: Buffer = NO_OPERANDS  # of those rows

    def of_sources(self, numbers: Ints) -> Outputs:
        """Those of these sources, which rise and are numbered afresh."""
        groups, chosen = [], []
        for form, sources, view, height, width in self.groups:
            chosen.append(own := np.isin(sources, numbers))
            renumbered = numbers.searchsorted(sources[own])
            groups.append(OutputGroup(form, renumbered, view, height[own], width[own]))
        kept, owners = np.concatenate(chosen), self.rows[:, OUTPUT].astype(np.int64)
        rows = self.rows[kept[owners]]
        rows[:, OUTPUT] = (kept.cumsum() - 1)[owners[kept[owners]]]
        return Outputs(groups, rows, self.operands)


class Recipe(Protocol):
    """A lowered transform. Requests with equal recipes can be joined."""

    def draw(self, keys: Keys, height: Ints, width: Ints, frames: int) -> Outputs:
        """The outputs for sources with those keys and upright sizes, and so many frames each.

        Raises:
            SizeError: If the transform does not fit one of the sources.
        """

    def output_bytes(self) -> int | None:
        """The size of one source's outputs, or None if that depends on the source or a draw."""


class Draws(NamedTuple):
    """Outputs that are still to be drawn.

    A crop's numbers depend on the size of the image, which is known only once its file is read.
    So the back end draws them, for the whole batch, as soon as it has the headers.
    """

    recipe: Recipe
    keys: Keys  # one for each source


@dataclass
class Request:
    """The work for those images or clips of a batch that are of one kind.

    A source is a path, a `Member` of a file, the bytes of a file, an `EncodedClip`, or pixels: an
    array [H, W, C] or [T, H, W, C] of uint8 or float32, or a tensor on the device, [C, H, W] or
    [T, C, H, W]. The clips of a request have one length, and a clip's rows apply to each frame.
    """

    sources: Sequence[Any]
    names: Sequence[str]  # what errors call the sources
    slots: Ints  # for each source, the number of its first output within the batch
    outputs: Outputs | Draws
    exif_transpose: bool = False
    layout: str | None = None  # that of finished clips; None for images

    @property
    def is_encoded(self) -> bool:
        first = self.sources[0]
        return getattr(first, "ndim", 1) == 1

    @property
    def frames(self) -> int:
        return len(self.sources[0]) if self.layout else 1

    @property
    def of_videos(self) -> bool:
        first = self.sources[0]
        return isinstance(first, EncodedClip) and first.video is not None

    def outputs_of(self, numbers: Ints, height: Ints, width: Ints) -> Outputs:
        """Those of the sources with these numbers and upright sizes.

        Raises:
            SizeError: If a transform does not fit one of them.
        """
        if isinstance(self.outputs, Draws):
            return self.outputs.recipe.draw(self.outputs.keys[numbers], height, width, self.frames)
        return self.outputs if len(numbers) == len(self.slots) else self.outputs.of_sources(numbers)

    def part(self, numbers: Ints) -> Request:
        """The request for only the sources with these numbers, which rise."""
        if len(numbers) == len(self.slots):
            return self
        outputs, chosen = self.outputs, numbers.tolist()
        return replace(
            self,
            sources=[self.sources[number] for number in chosen],
            names=[self.names[number] for number in chosen],
            slots=self.slots[numbers],
            outputs=outputs._replace(keys=outputs.keys[numbers])
            if isinstance(outputs, Draws)
            else outputs.of_sources(numbers),
        )


class _Unchanged:
    """The recipe without any op."""

    def draw(self, keys: Keys, height: Ints, width: Ints, frames: int) -> Outputs:
        return Outputs(
            [OutputGroup(_RGB_BYTES, np.arange(len(keys)), 0, height, width)], rows_of([])
        )

    def output_bytes(self) -> None:
        return None


def decoding_of(files: Sequence[Any], names: Sequence[str]) -> Request:
    """A request for each file's pixels as they are, uint8 [3, H, W], in the slot of its number."""
    draws = Draws(_Unchanged(), np.zeros(len(files), np.uint64))
    return Request(files, names, np.arange(len(files)), draws)
