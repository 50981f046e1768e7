"""The CPU back end runs op rows on one image at a time, with Pillow and torchvision.

An image is a PIL image, or a tensor whose last three dimensions are channels, height and width.
It is converted only when a row needs the other type, and it is never changed in place. Pillow takes
a clip frame by frame.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image

from torchdali.pipeline.cpu import colour, filters, geometry, warp
from torchdali.pipeline.cpu.images import as_pil, as_tensor, in_form, with_channels
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import Code, Row, rows_by_output
from torchdali.pipeline.request import Outputs

FUNCTIONS: dict[Code, Callable[[Any, Row], Any]] = {
    **geometry.FUNCTIONS,
    **colour.FUNCTIONS,
    **filters.FUNCTIONS,
    **warp.FUNCTIONS,
}
_ASIDE = Code.KEEP, Code.RECALL
_ERASING = Code.ERASE, Code.ERASE_NOISE


class Program(NamedTuple):
    """A program holds the rows that make one output, and the form that the output is to have."""

    rows: list[Row]
    form: Form


def run(image: Any, rows: Iterable[Row], form: Form | None = None) -> Any:
    """What the rows make of the image: in that form, or else in the type that they leave."""
    kept: list[Any] = [None, None]
    is_copy = False
    for row in rows:
        is_for_a_frame = row.code in _ERASING and any(row.values[7:8])
        if is_for_a_frame and is_copy:  # or else a long clip would be copied for each frame
            colour.fill_box(image, row)
        else:
            image = _apply(image, row, kept)
        is_copy = is_for_a_frame
    return image if form is None else in_form(image, form)


def programs_by_source(outputs: Outputs, count: int) -> list[list[Program]]:
    """For each of `count` sources, the programs of its outputs, in the order of their views."""
    total = sum(len(one.sources) for one in outputs.groups)
    rows = iter(rows_by_output(outputs.rows, total, outputs.operands))
    found: list[dict[int, Program]] = [{} for _ in range(count)]
    for group in outputs.groups:
        for source in group.sources.tolist():
            found[source][group.view] = Program(next(rows), group.form)
    return [[views[view] for view in sorted(views)] for views in found]


def run_programs(image: Any, programs: Sequence[Program]) -> list[Any]:
    """Each program's output. Rows with which several of them begin run only once."""
    if len(programs) == 1:
        return [run(image, *programs[0])]
    results: list[Any] = [None] * len(programs)
    stack: list[tuple[Any, list[Any], int, Sequence[int]]]
    stack = [(image, [None, None], 0, range(len(programs)))]
    while stack:
        image, kept, done, numbers = stack.pop()
        by_next_row = defaultdict(list)
        for number in numbers:
            rows, form = programs[number]
            if done < len(rows):
                by_next_row[rows[done]].append(number)
            else:
                results[number] = in_form(image, form)
        for alike in by_next_row.values():
            row, own = programs[alike[0]].rows[done], kept.copy()
            stack.append((_apply(image, row, own), own, done + 1, alike))
    return results


def _apply(image: Any, row: Row, kept: list[Any]) -> Any:
    image, row = with_channels(image, row.style.channels), row.with_all_values()
    if (
        row.style.arithmetic == "pillow"
        and getattr(image, "ndim", 3) > 3
        and row.code not in _ASIDE
    ):
        frames = (
            _apply(frame, row, [one if one is None else one[at] for one in kept])
            for at, frame in enumerate(image)
        )
        return torch.stack(list(map(as_tensor, frames)))
    if function := FUNCTIONS.get(row.code):
        return function(image, row)
    first = row.values[0]
    if row.code == Code.MIX:
        return as_tensor(kept[1]) + first * as_tensor(image)
    if row.code == Code.BLEND:
        other = with_channels(kept[int(row.values[1])], row.style.channels)
        return Image.blend(as_pil(other), as_pil(image), first)
    if row.code == Code.MERGE:
        merged, channel = as_tensor(with_channels(kept[int(row.values[1])], 3)).clone(), int(first)
        merged[..., channel, :, :] = as_tensor(with_channels(image, 3))[..., channel, :, :]
        return merged
    if row.code == Code.KEEP:
        kept[int(first)] = image
    return kept[int(first)]
