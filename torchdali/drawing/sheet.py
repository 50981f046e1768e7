"""Paints the sheet of `draw_labels`: a legend, and for each video its timeline and some frames."""

from __future__ import annotations

import colorsys
import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from torchdali.core.draws import Floats
from torchdali.core.plurals import counted
from torchdali.drawing.bands import IGNORED, Band, Bands

Colour = tuple[int, ...]

WIDTH, LEFT, RIGHT = 1280, 180, 1070  # of the sheet, and the edges of a timeline
THUMBNAIL = 150
_MARGIN, _LINE = 16, 18
_MOST_BANDS, _MOST_IN_LEGEND = 24, 40
_INK, _FAINT, _TRACK, _RED = "#1a1a1a", "#666666", "#f2f2f2", "#b3261e"
# The first six stay apart for readers who are colour-blind.
_PALETTE = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #7b52ab #8c6d31 #b5bd00 #e8384f".split()
_TICK_SECONDS = 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200


class Strip(NamedTuple):
    """Some frames of a video side by side, round a border if there is one."""

    border: int | None  # the first frame after it
    pictures: dict[int, Image.Image]  # by frame


class Panel(NamedTuple):
    """All that is shown of one video."""

    name: str
    edges: Floats  # each frame's time, and then the video's end
    has_times: bool  # else those are frame numbers
    truth: Bands
    predicted: Bands | None
    strips: list[Strip]
    problem: str = ""


def painted(title: str, problems: Sequence[str], panels: Sequence[Panel]) -> Image.Image:
    colours = _colours(panels)
    parts = [_heading(title, problems, panels, colours)]
    for panel in panels:
        parts.append(_timeline(panel, colours))
        strips = [_strip(panel, strip, n, colours) for n, strip in enumerate(panel.strips, 1)]
        parts += [_side_by_side(strips[at : at + 2]) for at in range(0, len(strips), 2)]
    sheet = Image.new("RGB", (WIDTH, sum(part.height for part in parts) + _MARGIN), "white")
    top = 0
    for part in parts:
        sheet.paste(part, (0, top))
        top += part.height
    return sheet


def _colours(panels: Sequence[Panel]) -> dict[str, Colour]:
    bands = [
        item for one in panels for item in (*one.truth.items(), *(one.predicted or {}).items())
    ]
    colours: dict[str, Colour] = {name: (176,) * 3 for name, band in bands if band.is_background}
    if IGNORED in colours:
        colours[IGNORED] = 70, 70, 70
    for number, name in enumerate(dict.fromkeys(name for name, _ in bands if name not in colours)):
        parts = colorsys.hsv_to_rgb(number * 0.618, 0.7, 0.6 + 0.15 * (number % 3))
        other = tuple(round(255 * part) for part in parts)
        colours[name] = ImageColor.getrgb(_PALETTE[number]) if number < len(_PALETTE) else other
    return colours


@functools.cache
def _font(size: int) -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)  # which has far more letters
    except OSError:
        return ImageFont.load_default(size)


def _fitted(text: str, width: float, size: int = 12) -> str:
    """On one line, and with its middle left out if it is too wide."""
    text = " ".join(text.encode(errors="replace").decode().split())
    half, shown = min(len(text) // 2, int(width) // 4), text
    while half and _font(size).getlength(shown) > width:
        half -= 1
        shown = f"{text[:half]}...{text[len(text) - half :]}"
    return shown


class _Canvas:
    """A white picture to draw on."""

    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.draw = ImageDraw.Draw(self.image)

    def text(
        self, x: float, y: float, text: str, width: float, ink: Any = _INK, **style: Any
    ) -> None:
        """`y` is the middle of the line. `style` may give a `size`, and Pillow's `anchor`."""
        size = style.get("size", 12)
        shown = _fitted(text, width, size)
        self.draw.text((x, y), shown, ink, _font(size), style.get("anchor", "lm"))

    def box(self, x: float, y: float, width: float, height: float, fill: Any) -> None:
        self.draw.rectangle((x, y, x + width - 1, y + height - 1), fill)


def _heading(
    title: str, problems: Sequence[str], panels: Sequence[Panel], colours: dict[str, Colour]
) -> Image.Image:
    counts: Counter[str] = Counter()
    for panel in panels:
        counts.update({name: band.segments for name, band in panel.truth.items()})
    listed = {name for name, _ in counts.most_common(_MOST_IN_LEGEND)}
    entries = [(f"{_fitted(one, 220)}: {counts[one]:,}", one) for one in counts if one in listed]
    if len(counts) > len(listed):
        entries.append((f"and {counted(len(counts) - len(listed), 'more class')}", ""))
    canvas = _Canvas(WIDTH, (len(problems) + len(entries) + 4) * _LINE)
    canvas.text(_MARGIN, 22, title, WIDTH - 2 * _MARGIN, size=16)
    x, y = float(LEFT), 50
    canvas.text(_MARGIN, y, "segments pictured", LEFT, _FAINT)
    for text, name in entries:
        width = _font(12).getlength(text) + 36
        if x + width > WIDTH:
            x, y = LEFT, y + _LINE
        canvas.box(x, y - 6, 12, 12, colours.get(name, "white"))
        canvas.text(x + 17, y, text, width)
        x += width
    for problem in problems:
        y += _LINE
        canvas.text(_MARGIN, y + 4, problem, WIDTH - 2 * _MARGIN, _RED)
    return canvas.image.crop((0, 0, WIDTH, y + _LINE))


def _names_shown(panel: Panel) -> tuple[list[str], int]:
    """The classes that get a band, which are the longest, and the number of the others."""
    bands = {**(panel.predicted or {}), **panel.truth}
    longest = sorted(bands, key=lambda name: (bands[name].first - bands[name].stop).sum())
    names = dict.fromkeys((*panel.truth, *bands))
    return [one for one in names if one in longest[:_MOST_BANDS]], len(longest[_MOST_BANDS:])


def _timeline(panel: Panel, colours: dict[str, Colour]) -> Image.Image:
    names, others = _names_shown(panel)
    pitch, top = 20 if panel.predicted is None else 34, 62
    bottom = top + pitch * max(len(names), 1)
    canvas = _Canvas(WIDTH, bottom + 26 if len(panel.edges) > 1 else top)
    canvas.box(_MARGIN, 10, WIDTH - 2 * _MARGIN, 1, "#d0d0d0")
    frames, end = len(panel.edges) - 1, panel.edges[-1]
    canvas.text(_MARGIN, 28, panel.name, 600, size=14)
    length = counted(frames, "frame") + (f", {end:,.2f} s" if panel.has_times else "")
    note, ink = (panel.problem, _RED) if panel.problem else (length, _FAINT)
    canvas.text(WIDTH - _MARGIN, 28, note, 630, ink, anchor="rm")
    if not frames:
        return canvas.image

    xs = LEFT + panel.edges / end * (RIGHT - LEFT)
    for y in range(top, top + pitch * len(names), pitch):
        canvas.box(LEFT, y, RIGHT - LEFT, 15, _TRACK)
        if panel.predicted is not None:
            canvas.box(LEFT, y + 16, RIGHT - LEFT, 10, _TRACK)
    # Beneath the bands, or a border's line would hide a short event.
    tag = -math.inf
    for number, strip in enumerate(panel.strips, 1):
        if strip.border is not None:
            x = round(xs[strip.border])
            tag = max(x, tag + 14)  # so that the numbers of close borders stay apart
            canvas.draw.line(((tag, top - 9), (x, top - 3), (x, bottom - 4)), _INK)
            canvas.text(tag, top - 16, str(number), 40, size=11, anchor="mm")
    for row, name in enumerate(names):
        y = top + row * pitch
        canvas.text(LEFT - 8, y + 7, name, LEFT - 8 - _MARGIN, anchor="rm")
        _band(canvas, panel.truth.get(name), xs, y, colours[name], False)
        if panel.predicted is not None:
            _band(canvas, panel.predicted.get(name), xs, y + 16, colours[name], True)
    if not names:
        canvas.text(LEFT, top + 7, "no frame has a label", RIGHT - LEFT, _RED)
    if others:
        canvas.text(RIGHT + 8, bottom + 10, counted(others, "more class"), 190, _FAINT)
    for time, text in _ticks(end, panel.has_times):
        x = LEFT + time / end * (RIGHT - LEFT)
        canvas.box(round(x), bottom - 3, 1, 5, _FAINT)
        canvas.text(x, bottom + 10, text, 100, _FAINT, size=11, anchor="mm")
    return canvas.image


def _band(
    canvas: _Canvas, band: Band | None, xs: Floats, y: int, colour: Colour, is_predicted: bool
) -> None:
    height = 10 if is_predicted else 15
    summary = "none"
    if band is not None:
        fill = tuple((2 * part + 255) // 3 for part in colour) if is_predicted else colour
        lefts = np.minimum(xs[band.first].round(), RIGHT - 3)
        widths = np.maximum(xs[band.stop].round() - lefts, 3)  # or a single frame would not show
        for left, width in np.unique(np.stack((lefts, widths), 1), axis=0).tolist():
            canvas.box(left, y, width, height, fill)
        share = (xs[band.stop] - xs[band.first]).sum() / (RIGHT - LEFT)
        count = f"{band.segments:,}" if is_predicted else counted(band.segments, "segment")
        summary = f"{count}, {share:.1%}" if share >= 0.001 else f"{count}, under 0.1%"
    summary, ink = (f"predicted: {summary}", _FAINT) if is_predicted else (summary, _INK)
    canvas.text(RIGHT + 8, y + height // 2, summary, WIDTH - RIGHT - 8 - _MARGIN, ink, size=11)


def _ticks(end: float, has_times: bool) -> list[tuple[float, str]]:
    decade = 10 ** max(math.floor(math.log10(end / 12)), 0)
    plain = (decade * factor for factor in (1, 2, 5, 10))
    steps = (*_TICK_SECONDS, 3600 * math.ceil(end / 36000)) if has_times else plain
    step = next(one for one in steps if end / one <= 12)

    def text(time: float) -> str:
        if not has_times:
            return f"{time:,.0f}"
        minutes, seconds = divmod(round(time), 60)
        if end >= 3600:
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        return f"{minutes}:{seconds:02}" if end >= 120 else f"{time:g} s"

    return [(at * step, text(at * step)) for at in range(int(end / step) + 1)]


def _strip(panel: Panel, strip: Strip, number: int, colours: dict[str, Colour]) -> Image.Image:
    height = max(picture.height for picture in strip.pictures.values())
    layers = [panel.truth] if panel.predicted is None else [panel.truth, panel.predicted]
    canvas = _Canvas((WIDTH - 2 * _MARGIN) // 2, 18 + height + _LINE * len(layers) + 30)
    x = 0
    if strip.border is not None:
        canvas.text(0, 8, f"border {number}", 100, size=11)
    for frame, picture in strip.pictures.items():
        if frame == strip.border:
            canvas.box(x, 14, 2, height + _LINE * len(layers) + 6, _INK)
            x += 4
        canvas.image.paste(picture, (x + (THUMBNAIL - picture.width) // 2, 18))
        for row, bands in enumerate(layers):
            names = [name for name, band in bands.items() if band.holds(frame)]
            _tags(canvas, x, 19 + height + row * _LINE, names, colours, row > 0)
        time = f", {panel.edges[frame]:.2f} s" if panel.has_times else ""
        y = 27 + height + _LINE * len(layers)
        canvas.text(x + 2, y, f"frame {frame}{time}", THUMBNAIL, _FAINT, size=11)
        x += THUMBNAIL + 2
    return canvas.image


def _tags(
    canvas: _Canvas,
    x: int,
    y: int,
    names: list[str],
    colours: dict[str, Colour],
    is_predicted: bool,
) -> None:
    """A frame's classes, side by side in their colours."""
    names = names if len(names) <= 3 else [*names[:2], f"+{len(names) - 2}"]
    width = THUMBNAIL / max(len(names), 1)
    for at, name in enumerate(names or ["no label"]):
        fill = colours.get(name, ImageColor.getrgb(_TRACK))
        if is_predicted:
            fill = tuple((2 * part + 255) // 3 for part in fill)
            name = f"predicted: {name}" if len(names) < 2 else name
        ink = "white" if np.dot(fill, (0.3, 0.59, 0.11)) < 135 else _INK
        canvas.box(x + at * width, y, width, _LINE - 1, fill)
        canvas.text(x + at * width + 3, y + 8, name, width - 5, ink, size=11)


def _side_by_side(strips: Sequence[Image.Image]) -> Image.Image:
    row = Image.new("RGB", (WIDTH, max(strip.height for strip in strips)), "white")
    for at, strip in enumerate(strips):
        row.paste(strip, (_MARGIN + at * (strip.width + 8), 0))
    return row
