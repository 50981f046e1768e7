"""Random calls of Pillow and torch, each with the op rows that are to give the same result.

A call takes a generator and an image, and gives the rows and what the library makes of the image.
"""

import io
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision.transforms.functional import pil_to_tensor

from tests.helpers import encode
from torchdali.cuda.executor import Executor
from torchdali.cuda.handover import hand_over
from torchdali.pipeline.cpu.backend import run_request
from torchdali.pipeline.form import DTYPES, form_of, size_of
from torchdali.pipeline.limits import can_run
from torchdali.pipeline.operands import operand_of
from torchdali.pipeline.ops import COLOUR_SPACES, Code, Row, Style, matrix_of
from torchdali.pipeline.request import OutputGroup, Outputs, Request
from torchdali.pipeline.result import Result


def pick(rng, options):
    return options[rng.integers(len(options))]


def whole(rng, low, high):
    """Both are included."""
    return int(rng.integers(low, high + 1))


def side(rng):
    return whole(rng, 1, pick(rng, [4, 30, 100]))


def style_of(image, **changes):
    form = form_of(image)
    arithmetic = "pillow" if form.kind == "pil" else "v1"
    return Style(arithmetic, form.dtype, form.channels)._replace(**changes)


def row(code, image, values=(), result=None, operand=None, **changes):
    size = None if result is None else size_of(result)
    operand = None if operand is None else operand_of(operand)
    return Row(code, style_of(image, **changes), tuple(values), size, operand)


def box_in(rng, image):
    """Top, left, height and width."""
    height, width = (whole(rng, 1, length) for length in size_of(image))
    return (
        whole(rng, 0, size_of(image)[0] - height),
        whole(rng, 0, size_of(image)[1] - width),
        height,
        width,
    )


def colour_for(rng, image):
    """For Pillow, and for a row."""
    colour = tuple(rng.integers(0, 256, form_of(image).channels).tolist())
    return colour, colour * (3 // len(colour))


def noise(rng, height, width):
    levels = rng.integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(levels if rng.random() < 0.8 else levels // 128 * 255)


# ------------------------------------------------------------------------------------- Pillow


def crop(rng, image):
    top, left, height, width = box_in(rng, image)
    result = image.crop((left, top, left + width, top + height))
    return [row(Code.CROP, image, (top, left), result)], result


def pad(rng, image):
    margins, (colour, fill) = tuple(rng.integers(0, 6, 4).tolist()), colour_for(rng, image)
    result = ImageOps.expand(image, margins, colour)
    return [row(Code.PAD, image, (margins[1], margins[0], 0), result, fill=fill)], result


def transpose(rng, image):
    method = pick(rng, list(Image.Transpose))
    result, name = image.transpose(method), method.name
    turns = name in ("ROTATE_90", "ROTATE_270", "TRANSPOSE", "TRANSVERSE")
    rows = [row(Code.TRANSPOSE, image, (), result)] * turns
    if name in ("FLIP_LEFT_RIGHT", "ROTATE_180", "ROTATE_270", "TRANSVERSE"):
        rows.append(row(Code.FLIP_X, image))
    if name in ("FLIP_TOP_BOTTOM", "ROTATE_180", "ROTATE_90", "TRANSVERSE"):
        rows.append(row(Code.FLIP_Y, image))
    return rows, result


def resize(rng, image, box=None):
    resample = pick(rng, list(Image.Resampling))
    before = image.size if box is None else (box[2] - box[0], box[3] - box[1])
    size = [pick(rng, [side(rng), side(rng), max(round(length), 1)]) for length in before]
    result, name = image.resize(size, resample, box), resample.name.lower()
    return [row(Code.RESIZE, image, (1, *(box or ())), result, interpolation=name)], result


def resize_box(rng, image):
    top, left, height, width = box_in(rng, image)
    inward = pick(rng, [rng.random(4) * 0.48, rng.integers(0, 2, 4) / 4, np.zeros(4)])
    box = np.array([left, top, left + width, top + height]) + inward * [1, 1, -1, -1]
    return resize(rng, image, tuple(box.tolist()))


def reduce(rng, image):
    factors = tuple(whole(rng, 1, pick(rng, [3, 5, 40])) for _ in "xy")
    result = image.reduce(factors)
    return [row(Code.REDUCE, image, factors, result)], result


def convert(rng, image):
    """There and back, with a table in between."""
    space = whole(rng, 0, 1)
    rgb, table = image.convert("RGB"), rng.integers(0, 256, (3, 1, 256))
    result = rgb.convert(COLOUR_SPACES[space]).point(table.ravel().tolist()).convert("RGB")
    there, back = row(Code.FROM_RGB, rgb, (space,)), row(Code.TO_RGB, rgb, (space,))
    return [there, row(Code.LOOKUP, rgb, operand=table), back], result


def grey(rng, image):
    if rng.random() < 0.5:
        return [row(Code.GREYSCALE, image)], image.convert("L")
    number = whole(rng, 0, len(image.mode) - 1)
    return [row(Code.CHANNEL, image, (number,))], image.getchannel(number)


def point(rng, image):
    bands = len(image.mode)
    table = rng.integers(0, 256, (pick(rng, [1, bands]), 1, 256))
    result = image.point(table.ravel().tolist() * (bands // len(table)))
    return [row(Code.LOOKUP, image, operand=table)], result


def blur(rng, image):
    radii = tuple(pick(rng, [0, 1, 2.5, 3 * rng.random(), 40 * rng.random()]) for _ in "xy")
    kinds = (Code.BOX_BLUR, ImageFilter.BoxBlur), (Code.PILLOW_BLUR, ImageFilter.GaussianBlur)
    code, kind = pick(rng, kinds)
    return [row(code, image, radii)], image.filter(kind(radii))


def convolve(rng, image):
    length = pick(rng, [3, 5])
    weights = rng.normal(1, 3, length**2).tolist()
    own = ImageFilter.Kernel((length, length), weights, offset=rng.normal(0, 20))
    named = pick(rng, "BLUR CONTOUR DETAIL EDGE_ENHANCE EMBOSS SHARPEN SMOOTH SMOOTH_MORE".split())
    kernel = pick(rng, [own, getattr(ImageFilter, named)])
    shape, scale, offset, weights = kernel.filterargs
    operand = np.reshape(weights, shape)
    return [row(Code.CONVOLVE, image, (scale, offset), operand=operand)], image.filter(kernel)


def enhance(rng, image):
    name, factor = pick(rng, ["Brightness", "Color", "Contrast", "Sharpness"]), rng.uniform(-1, 3)
    code = Code.SATURATION if name == "Color" else Code[name.upper()]
    return [row(code, image, (factor,))], getattr(ImageEnhance, name)(image).enhance(factor)


def transform(rng, image):
    method = Image.Transform[pick(rng, ["AFFINE", "AFFINE", "PERSPECTIVE", "QUAD"])]
    data = rng.normal([1, 0, 0, 0, 1, 0, 0, 0], [0.7, 0.5, 4, 0.5, 0.7, 4, 0.02, 0.02])
    if method.name == "QUAD":
        data = rng.normal([0, 0, 0, 1, 1, 1, 1, 0], 0.3) * np.tile(image.size, 4)
    elif method.name == "AFFINE":  # Pillow has other arithmetic for one that only scales and shifts
        data = data[:6] * pick(rng, [1, [1, 0, 1, 0, 1, 1]])
        data = pick(rng, [data, data.round(1), (data * 2).round() / 2])  # which make ties
    name, (colour, fill) = pick(rng, ["nearest", "bilinear", "bicubic"]), colour_for(rng, image)
    size, resample = (side(rng), side(rng)), Image.Resampling[name.upper()]
    result = image.transform(size, method, data.tolist(), resample, fillcolor=colour)
    code = Code[method.name]
    return [row(code, image, data.tolist(), result, interpolation=name, fill=fill)], result


def paste(rng, image):
    (top, left, height, width), result = box_in(rng, image), image.copy()
    result.paste(patch := noise(rng, height, width).convert(image.mode), (left, top))
    return [row(Code.ERASE, image, (top, left, height, width), None, pil_to_tensor(patch))], result


def branches(rng, image):
    """Blends two changed copies, or merges three changed bands."""
    blends, parts, rows = rng.random() < 0.5, [], [row(Code.KEEP, image, (0,))]
    for number in range(2 if blends else 3):
        rows += [row(Code.KEEP, parts[-1], (1,)), row(Code.RECALL, image, (0,))] if parts else []
        part = image
        for call in [grey] * (not blends) + [pick(rng, [point, blur, enhance, mirror])]:
            own, part = call(rng, part)
            rows += own
        rows += [row(Code.MERGE, part, (number, 1))] if parts and not blends else []
        parts.append(part)
    if not blends:
        return rows, Image.merge("RGB", parts)
    weight = rng.uniform(-0.5, 1.5)
    return [*rows, row(Code.BLEND, image, (weight, 1))], Image.blend(*parts, weight)


def mirror(rng, image):
    return [row(Code.FLIP_X, image)], ImageOps.mirror(image)


# -------------------------------------------------------------------------------------- torch


def values_for(rng, image, height, width):
    """A tensor that broadcasts to that size: a mask, bytes or floats, and maybe an expanded one."""
    shape = [pick(rng, [1, length, length]) for length in (len(image), height, width)]
    options = rng.integers(0, 2, shape), rng.integers(0, 256, shape), rng.normal(0, 3, shape)
    values = torch.from_numpy(pick(rng, options)).float()
    return values.expand(len(image), height, width) if rng.random() < 0.5 else values


def arithmetic(rng, image):
    operations = {Code.ADD: torch.add, Code.SUBTRACT: torch.sub, Code.MULTIPLY: torch.mul}
    code, operation = pick(rng, [*operations.items(), (Code.DIVIDE, torch.div)])
    other = values_for(rng, image, *size_of(image))
    if code == Code.DIVIDE:
        other = other.abs() + 1
    if rng.random() < 0.5:
        rows = [row(code, image, (), None, other.numpy(), dtype=torch.float32)]
    else:
        other = other[:, :1, :1]
        rows = [row(code, image, other.flatten().expand(3).tolist(), dtype=torch.float32)]
    return rows, operation(image, other)


def cast(rng, image):
    """Casting is defined only within a dtype's range."""
    dtype, low, high = pick(rng, DTYPES), whole(rng, 0, 3), whole(rng, 100, 255)
    rows = [row(Code.CLAMP, image, (low, high)), row(Code.MULTIPLY, image, (1, 1, 1), dtype=dtype)]
    return rows, image.clamp(low, high).to(dtype)


def clamp(rng, image):
    low = whole(rng, 0, 2) if image.dtype == torch.uint8 else rng.normal()
    return [row(Code.CLAMP, image, (low, np.inf))], image.clamp(min=low)


def assign(rng, image):
    top, left, height, width = box = box_in(rng, image)
    channels = [number for number in range(len(image)) if rng.random() < 0.7]
    values = values_for(rng, image, height, width).abs().to(image.dtype)
    operand, fill = values.float().numpy(), (0.0,) * 3
    if rng.random() < 0.5:
        values = values[:, :1, :1]
        operand, fill = None, tuple(values.flatten().expand(3).tolist())
    result, values = image.clone(), values.expand(len(image), height, width)
    result[channels, top : top + height, left : left + width] = values[channels]
    spared = [number not in channels for number in range(len(image))]
    return [row(Code.ERASE, image, (*box, *spared), None, operand, fill=fill)], result


def index(rng, image):
    if image.dtype == torch.uint8:
        table = torch.from_numpy(rng.normal(size=256)).float()
        return [row(Code.LOOKUP, image, (), None, table, dtype=table.dtype)], table[image.long()]
    number = whole(rng, 0, len(image) - 1)
    return [row(Code.CHANNEL, image, (number,))], image[number : number + 1]


def swap(rng, image):
    return [row(Code.TRANSPOSE, image, (), image.mT)], image.mT


def frame(rng, image):
    """The fill is not one that half precision holds."""
    value = 7 if image.dtype == torch.uint8 else 0.3
    result = torch.nn.functional.pad(image, (1, 2, 3, 0), value=value)
    return [row(Code.PAD, image, (3, 1, 0), result, fill=(value,) * 3)], result


GEOMETRY = [crop, pad, transpose, resize, resize_box]
ON_IMAGES = [
    *GEOMETRY,
    reduce,
    convert,
    grey,
    point,
    blur,
    convolve,
    enhance,
    transform,
    paste,
    branches,
]
ON_TENSORS = [arithmetic, cast, clamp, assign, index, swap, frame]
CALLS = ON_IMAGES + ON_TENSORS


class Program(NamedTuple):
    source: Any
    rows: list[Row]
    expected: torch.Tensor


def drawn(seed, count, calls, length):
    """Programs of so many of those calls, on JPEGs. `can_run` has to allow all their rows."""
    rng, programs = np.random.default_rng(seed), []
    for _ in range(count):
        data = encode(noise(rng, side(rng), side(rng)), subsampling=whole(rng, 0, 2), quality=95)
        image, rows = Image.open(io.BytesIO(data)), []
        chosen = [grey] * (rng.random() < 0.2) + [pick(rng, calls) for _ in range(length)]
        if chosen[-1] in ON_TENSORS and rng.random() < 0.7:
            chosen[-1:-1] = arithmetic, cast
        for call in sorted(chosen, key=ON_TENSORS.__contains__):
            if call in ON_TENSORS and isinstance(image, Image.Image):
                image = pil_to_tensor(image)
            own, result = call(rng, image)
            assert not own or can_run(own[0], form_of(image), *size_of(image)), own[0]
            image, rows = result, rows + own
        expected = pil_to_tensor(image) if isinstance(image, Image.Image) else image
        programs.append(Program(np.frombuffer(data, np.uint8), rows, expected))
    return programs


def run(gpu, programs):
    """Their results, from one request. Without a `gpu` the CPU back end runs it."""
    groups = [
        OutputGroup(form_of(expected), np.array([at]), 0, *np.array([size_of(expected)]).T)
        for at, (_, _, expected) in enumerate(programs)
    ]
    outputs = Outputs(groups, *matrix_of(program.rows for program in programs))
    sources, slots = [program.source for program in programs], np.arange(len(programs))
    request = Request(sources, [f"file {at}" for at in slots], slots, outputs)
    if gpu is None:
        return [views[0] for _, views in run_request(request, Result())]
    executor = Executor(gpu, "auto", torch.contiguous_format)
    try:
        hand_over(result := executor.run([request], Result()))
    finally:
        executor.close()
    return [one.pixels[0].cpu() for one in sorted(result.pieces, key=lambda one: one.slots[0])]
