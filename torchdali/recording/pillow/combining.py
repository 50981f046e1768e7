"""These functions find the rows for calls that take several images, or change one in place.

They keep to the rules of `calls`, but their values need not be recorded ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from PIL import Image, ImageFilter

from torchdali.pipeline.ops import Code, Row
from torchdali.recording.pillow import calls, sixteen_bits
from torchdali.recording.pillow.calls import changed, floats, style_of
from torchdali.recording.pillow.value import (
    FORMS,
    STYLES,
    TO_GREY,
    Core,
    MeanGrey,
    Solid,
    Value,
    fill_of,
)
from torchdali.recording.recorded import Recorded

_USE_KEPT_IMAGES = frozenset({Code.KEEP, Code.RECALL, Code.BLEND, Code.MERGE})
_WARPS: dict[int, tuple[Code, int]] = {
    Image.Transform.AFFINE: (Code.AFFINE, 6),
    Image.Transform.PERSPECTIVE: (Code.PERSPECTIVE, 8),
    Image.Transform.QUAD: (Code.QUAD, 8),
}
_SMOOTHING = {
    mode: (calls.convolve_row(mode, *ImageFilter.SMOOTH.filterargs),) for mode in ("L", "RGB")
}


def putpalette(value: Value, *arguments: Any) -> Value | None:
    if value.mode not in ("L", "P"):
        return None
    palette = changed(Image.core.new("P", (1, 1)), "putpalette", *arguments)
    arguments = tuple(one if isinstance(one, str) else bytes(one) for one in arguments)
    after: Value | None = None
    if isinstance(value, Solid):
        after = Solid(
            "P", value.size, lambda: changed(value.own_pixels(), "putpalette", *arguments)
        )
        after.fill = value.fill
    elif value.recorded:
        after = value.then((), lambda core: changed(core.copy(), "putpalette", *arguments), "P")
    if after:
        after.palette = palette
    return after


def paste(target: Value, source: Any, box: Sequence[int]) -> Value | None:
    """The source is a value or a colour."""
    box = left, top, right, bottom = tuple(map(index, box))
    if not isinstance(source, Value):
        colour = changed(Image.core.new(target.mode, (1, 1)), "paste", source, (0, 0, 1, 1))
        return _erase(target, colour.getpixel((0, 0)), box)
    if source.size != (right - left, bottom - top) or source.mode != target.mode:
        return None
    if isinstance(source, Solid):
        return _erase(
            target, source.fill if FORMS[source.mode].channels > 1 else source.fill[0], box
        )
    if not (isinstance(target, Solid) and source.recorded):
        return None
    rows = calls.placed(source, left, top, target.size, target.fill)
    after = source.then(rows, lambda core: changed(target.own_pixels(), "paste", core, box))
    if after:
        after.palette = target.palette
    return after


def _erase(target: Value, colour: Any, box: tuple[int, ...]) -> Value | None:
    if not target.recorded or target.mode == sixteen_bits.MODE:
        return None
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], target.size[0]), min(box[3], target.size[1])
    style = style_of(target.mode, 0, fill_of(target.mode, colour))
    row = Row(Code.ERASE, style, (top, left, bottom - top, right - left))
    rows = [row] if left < right and top < bottom else []
    return target.then(rows, lambda core: changed(core.copy(), "paste", colour, box))


def transform(
    target: Value, box: Any, source: Any, method: int, data: Any, resample: int, clears: int
) -> Value | None:
    """What lies outside the source is cleared to black, or else keeps the target's colour."""
    if not (isinstance(target, Solid) and isinstance(source, Value) and source.recorded):
        return None
    if source.mode != target.mode:
        return None
    (code, count), data = _WARPS[index(method)], floats(data, "d")
    box, method, resample, clears = tuple(map(index, box)), *map(index, (method, resample, clears))
    if box != (0, 0, *target.size) or len(data) != count:
        return None
    values = _corners(data, *target.size) if code == Code.QUAD else data
    style = style_of(target.mode, resample, (0.0,) * 3 if clears else target.fill)
    row = Row(code, style, values, target.size[::-1])
    if code == Code.AFFINE and target.mode == sixteen_bits.MODE:
        row = sixteen_bits.affine_row(style, data, target.size[::-1])

    def call(core: Core) -> Core:
        return changed(target.own_pixels(), "transform", box, core, method, data, resample, clears)

    return source.then([row], call)


def _corners(coefficients: Sequence[float], width: int, height: int) -> tuple[float, ...]:
    """Where Pillow's bilinear map takes the corners: upper left first, then anticlockwise."""
    return tuple(
        start + by_x * x + by_y * y + by_both * x * y
        for x, y in ((0, 0), (0, height), (width, height), (width, 0))
        for start, by_x, by_y, by_both in (coefficients[:4], coefficients[4:])
    )


def blend(first: Value, second: Value, weight: float) -> Value | None:
    """`ImageEnhance` blends from a plainer version of an image to the image."""
    mode, (weight,) = first.mode, floats([weight])
    if (mode, first.size) != (second.mode, second.size) or mode == "P":
        return None
    lazy, other = (second, first) if second.recorded else (first, second)
    if not lazy.recorded:
        return None
    style, rows, start = STYLES[mode], None, None
    if isinstance(other, Solid):
        if other is first and not any(other.fill):
            rows = [Row(Code.BRIGHTNESS, style, (weight,))]
        else:
            rows = [calls.lookup_row(mode, _blended_levels(other, weight, other is first))]
    elif isinstance(first, MeanGrey) and first.of is second:
        rows = [Row(Code.CONTRAST, style, (weight,))]
    elif other.recorded and (parted := _parted([first, second])):
        start, branches, channels = parted
        if branches == [TO_GREY, ()] and mode == "RGB":
            rows = [Row(Code.SATURATION, style, (weight,))]
        elif branches == [_SMOOTHING.get(mode), ()]:
            rows = [Row(Code.SHARPNESS, style, (weight,))]
        else:
            rows = _joined(branches, channels, [Row(Code.BLEND, style, (weight, 1))], mode)
    if rows is None:
        return None
    return _of_several(
        [first, second], rows, lambda *cores: Image.core.blend(*cores, weight), mode, start
    )


def _blended_levels(solid: Solid, weight: float, solid_is_first: bool) -> bytes:
    """What Pillow's blend with that colour makes of each level, band after band."""
    fills = solid.fill[: FORMS[solid.mode].channels]
    pairs = [(Image.core.fill("L", (256, 1), int(fill)), calls.EVERY_LEVEL) for fill in fills]
    order = 1 if solid_is_first else -1
    return b"".join(bytes(list(Image.core.blend(*pair[::order], weight))) for pair in pairs)


def merge(mode: str, bands: Sequence[Value]) -> Value | None:
    if FORMS[mode].channels != 3 or len(bands) != 3:
        return None
    if not all(band.recorded and (band.mode, band.size) == ("L", bands[0].size) for band in bands):
        return None
    if not (parted := _parted(bands)):
        return None
    (start, branches, channels), style = parted, STYLES[mode]
    if not any(branches):
        rows = []
    elif all(len(branch) == 1 and branch[0].code == Code.CHANNEL for branch in branches):
        rows = [Row(Code.PERMUTE, style, tuple(branch[0].values[0] for branch in branches))]
    else:
        merges = [Row(Code.MERGE, style, (band, 1)) for band in (1, 2)]
        rows = _joined(branches, channels, merges, "L")
    return _of_several(bands, rows, lambda *cores: Image.core.merge(mode, *cores), mode, start)


def _of_several(
    values: Sequence[Value],
    rows: Sequence[Row],
    call: Callable[..., Core],
    mode: str,
    start: Recorded | None,
) -> Value | None:
    for value in values:
        value.is_shared = True
    deepest = max((one for one in values if one.recorded), key=lambda one: one.depth)
    return deepest.then(rows, lambda _: call(*(one.pixels() for one in values)), mode, start)


def _parted(values: Sequence[Value]) -> tuple[Recorded, list[tuple[Row, ...]], int] | None:
    """What images of one source have in common, each one's further rows, and the common channels.

    Rows can keep only two images aside, which the branches therefore must not need themselves.
    """
    records = [value.recorded for value in values if value.recorded]
    if any(one.source is not records[0].source for one in records):
        return None
    alike = zip(*(one.rows for one in records), strict=False)
    common = tuple(rows[0] for rows in itertools.takewhile(lambda r: len(set(r)) == 1, alike))
    branches = [one.rows[len(common) :] for one in records]
    if any(row.code in _USE_KEPT_IMAGES or row.size for branch in branches for row in branch):
        return None
    channels = min(
        branch[0].style.channels if branch else one.form.channels
        for branch, one in zip(branches, records, strict=True)
    )
    return records[0]._replace(rows=common), branches, channels


def _joined(
    branches: Sequence[Sequence[Row]], channels: int, joins: Sequence[Row], first_mode: str
) -> list[Row]:
    """Runs each branch on the common image, and joins it to what the earlier ones gave."""
    common, so_far = STYLES["L" if channels == 1 else "RGB"], STYLES[first_mode]
    rows = [Row(Code.KEEP, common, (0,)), *branches[0]]
    for branch, join in zip(branches[1:], joins, strict=True):
        rows += [Row(Code.KEEP, so_far, (1,)), Row(Code.RECALL, common, (0,)), *branch, join]
        so_far = join.style
    return rows
