"""Requests whose op rows are written out beforehand, and differ from output to output."""

import io
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.helpers import assert_same, encode, picture
from torchdali.cuda.executor import Executor
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.handover import hand_over
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import Code, Step, Style, rows_of
from torchdali.pipeline.request import OutputGroup, Outputs, Request, decoding_of
from torchdali.pipeline.result import Result

BYTES = Form("tensor", torch.uint8, 3)
PILLOW = Style("pillow", torch.uint8)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)], scope="module")
def gpu(request):
    if request.param == "cuda":
        return gpu_for(torch.device("cuda", 0))
    return request.getfixturevalue("host_gpu")


def run(gpu, sources, outputs, views=1):
    """The finished images by slot, and the result."""
    slots = views * np.arange(len(sources))
    request = Request(sources, [f"file {at}" for at in range(len(sources))], slots, outputs)
    executor = Executor(gpu, "auto", torch.contiguous_format)
    try:
        hand_over(result := executor.run([request], Result()))
    finally:
        executor.close()
    pairs = (zip(one.slots.tolist(), one.pixels.cpu(), strict=True) for one in result.pieces)
    return {slot: pixels for own in pairs for slot, pixels in own}, result


def one_step(image, kind, a, b):
    """A row's code, style and values for shares `a` and `b`, and what Pillow makes of the image."""
    width, height = image.size
    if kind == "crop":
        top, left = int(a * height), int(b * width)
        return Code.CROP, PILLOW, (top, left), image.crop((left, top, width, height))
    if kind == "pad":
        margins, fill = (int(9 * b), int(9 * a), 1, 2), (9, 200, 70)
        padded = ImageOps.expand(image, margins, fill)
        return Code.PAD, PILLOW._replace(fill=fill), (margins[1], margins[0], 0), padded
    if kind == "flip":
        return Code.FLIP_X, PILLOW, (), ImageOps.mirror(image)
    if kind == "solarize":
        return Code.SOLARIZE, PILLOW, (int(256 * a),), ImageOps.solarize(image, int(256 * a))
    if kind == "equalize":
        return Code.EQUALIZE, PILLOW, (), ImageOps.equalize(image)
    resized = image.resize((1 + int(90 * a**2), 1 + int(90 * b**2)), Image.Resampling[kind.upper()])
    return Code.RESIZE, PILLOW._replace(interpolation=kind), (True,), resized


shares = st.floats(0, 1, exclude_max=True)
KINDS = "crop pad flip solarize equalize nearest bilinear bicubic".split()
programs = st.lists(st.tuples(st.sampled_from(KINDS), shares, shares), max_size=5)
sides = st.integers(1, 150)
files = st.tuples(sides, sides, st.sampled_from(["420", "444", "PNG", "cut"]))


def written(seed, width, height, kind):
    if kind == "PNG":
        return encode(picture(seed, width, height), "PNG")
    data = encode(picture(seed, width, height), subsampling=0 if kind == "444" else 2)
    return data[:300] if kind == "cut" else data


@settings(max_examples=120)
@given(st.lists(st.tuples(files, programs, programs), min_size=1, max_size=5))
def test_each_output_is_what_pillow_makes_of_its_own_rows(gpu, samples):
    data = [written(seed, *sample[0]) for seed, sample in enumerate(samples)]
    bad = {2 * at for at, sample in enumerate(samples) if sample[0][2] == "cut"}
    groups, steps, expected = [], [], {}
    for view in range(2):
        sizes = []
        for at, (file, *views) in enumerate(samples):
            image = picture(0, *file[:2]) if 2 * at in bad else Image.open(io.BytesIO(data[at]))
            for step in views[view]:
                code, style, values, image = one_step(image, *step)
                output = np.array([view * len(samples) + at])
                steps.append(Step(code, style, output, values, image.size[::-1]))
            sizes.append(image.size[::-1])
            if 2 * at not in bad:
                expected[2 * at + view] = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        groups.append(OutputGroup(BYTES, np.arange(len(samples)), view, *np.array(sizes).T))

    sources = [np.frombuffer(one, np.uint8) for one in data]
    ours, result = run(gpu, sources, Outputs(groups, rows_of(steps)), views=2)
    assert_same(ours, expected)
    assert result.failures.keys() == bad


def whole(count, height=30, width=40, steps=()):
    group = OutputGroup(BYTES, np.arange(count), 0, np.full(count, height), np.full(count, width))
    return Outputs([group], rows_of(steps))


def test_files_take_one_native_call_that_needs_python_only_for_memory(gpu, folder, monkeypatch):
    paths = sorted(map(str, folder.glob("*/*")))
    crop = Step(Code.CROP, PILLOW, np.arange(len(paths)), (1, 2), (5, 6))
    run(gpu, paths, outputs := whole(len(paths), 5, 6, [crop]))  # the decoder is checked once
    calls, native = [], gpu.library.run
    monkeypatch.setattr(gpu.library, "run", lambda *a: calls.append(a) or native(*a))
    monkeypatch.setattr("torchdali.cuda.pipeline._AFTER_READ", 1)  # which would crash if called
    ours, result = run(gpu, paths, outputs)
    assert len(calls) == 1
    assert len(ours) == result.decoded["cuda"] == len(paths)


@pytest.mark.parametrize(
    ("code", "values", "size", "problem"),
    [
        (Code.CROP, (1, 0), (30, 40), "a crop leaves it"),
        (Code.CROP, (-1, 0), (30, 40), "a crop leaves it"),
        (Code.CROP, (np.nan, 0), (30, 40), "a crop leaves it"),
        (Code.PAD, (0, 3, 0), (30, 41), "a margin is negative"),
        (Code.RESIZE, (1,), (0, 40), "a side is empty"),
        (Code.RESIZE, (1,), (31, 40), "another size"),
        (Code.RECALL, (1,), None, "no such image"),
        (Code.BLEND, (0.5, 0), None, "no image of its size"),
        (Code.GAUSSIAN_BLUR, (9, 40, 1), None, "too wide"),
    ],
)
@pytest.mark.parametrize("encoded", [False, True])
def test_a_row_that_does_not_fit_is_refused(gpu, code, values, size, problem, encoded):
    source = np.frombuffer(encode(picture(0)), np.uint8) if encoded else np.array(picture(0))
    with pytest.raises(RuntimeError, match=problem):
        run(gpu, [source], whole(1, steps=[Step(code, PILLOW, np.array([0]), values, size)]))


def test_a_row_of_no_output_is_refused(gpu):
    with pytest.raises(RuntimeError, match="an output or a source that it does not have"):
        run(gpu, [np.array(picture(0))], whole(1, steps=[Step(Code.FLIP_X, PILLOW, np.array([1]))]))


@pytest.mark.parametrize("callback", ["_replace", "_after_read"])
def test_an_interrupt_as_a_callback_is_entered_reaches_the_caller(gpu, callback, monkeypatch):
    def interrupt(frame, *_):
        if frame.f_code.co_name == callback and frame.f_globals["__package__"] == "torchdali.cuda":
            raise KeyboardInterrupt

    files = [np.frombuffer(encode(picture(0)), np.uint8)]
    draws = decoding_of(files, ["file"]).outputs
    expected, _ = run(gpu, files, draws)
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(gpu, files, draws)
    finally:
        sys.settrace(None)
    assert_same(run(gpu, files, draws)[0], expected)
