"""Shortcuts change no result and no draw. The oracle is torchvision without recording."""

import functools
import io
import pkgutil
import random
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from torchvision import transforms as T
from torchvision.transforms import functional as F

from tests.helpers import encode, picture
from tests.recording.pillow_programs import described
from torchdali.recording.pillow.core import LazyCore
from torchdali.recording.recorded import recorded_of, replay
from torchdali.recording.recorder import Recorder, recording

FILES = [
    encode(picture(0, 40, 30), comment="a note"),
    encode(picture(1, 9, 60)),
    encode(picture(2, 700, 3)),
    encode(picture(2, 3, 700)),
    encode(picture(3).convert("L")),
    encode(picture(4), "PNG"),
    encode(picture(5), "PNG", transparency=(10, 200, 30)),
    encode(picture(6, 60, 50).convert("P"), "PNG"),
    encode(picture(7, 50, 60).quantize(5), "PNG", transparency=2),
    encode(picture(8, 60, 50).convert("L"), "PNG"),
    encode(picture(9, 20, 30).convert("P"), "GIF"),
]
MEAN, STD = (0.5, 0.4, 0.3), [0.2, 1, 0.25]
EVERY_STEP = T.Compose(
    [
        T.Lambda(lambda image: image.convert("RGB")),
        T.RandomResizedCrop(12),
        T.RandomHorizontalFlip(1.0),
        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 1.0),
        T.RandomGrayscale(1.0),
        T.ToTensor(),
        T.Normalize(MEAN, STD),
    ]
)


def outcome(transform, seed, recorder=None, file=FILES[0], replays=False):
    """The result or the error, and the generator's state afterwards."""
    torch.manual_seed(seed)
    try:
        with recording(recorder):
            image = transform(Image.open(io.BytesIO(file)))
    except Exception as error:
        return repr(error), torch.get_rng_state().numpy().tobytes()
    if replays and (recorded := recorded_of(image)):
        assert np.array_equal(replay(recorded), image)
    if isinstance(image, torch.Tensor):
        strides = [
            stride for stride, size in zip(image.stride(), image.shape, strict=True) if size > 1
        ]
        return strides, image.numpy().tobytes(), torch.get_rng_state().numpy().tobytes()
    return described(image), torch.get_rng_state().numpy().tobytes()


def random_step(choose):
    chance, size = choose([0.0, 0.3, 0.7, 1.0, 1, np.float32(0.5)]), choose([12, (30, 40), [7, 9]])
    scale = choose([(0.08, 1.0), (1, 1), [0.9, 3.0], (4.0, 5.0)])
    ratio = choose([(3 / 4, 4 / 3), (1, 1), [2, 3.0], (np.float64(0.3), 0.4)])
    how = choose([*T.InterpolationMode, 3])
    jitter = T.ColorJitter(*(choose([0, 0.1, 0.5]) for _ in range(4)))
    box = [choose([-1, 0, 2, 2.0, 3, 30, 40]) for _ in range(4)]
    adjust = choose([F.adjust_brightness, F.adjust_contrast, F.adjust_saturation])
    factor = choose([0.0, 1.0, 2, -0.5, 1.3, "1"])
    return choose(
        [
            T.RandomResizedCrop(size, scale, ratio, how),
            T.RandomResizedCrop(size, scale, ratio),
            T.RandomHorizontalFlip(chance),
            T.RandomGrayscale(chance),
            T.RandomApply([jitter, T.RandomHorizontalFlip()], chance),
            jitter,
            T.Compose([T.RandomGrayscale(0.5), jitter]),
            lambda image: jitter(T.RandomHorizontalFlip(chance)(image)),
            lambda image: F.resized_crop(image, *box, size),
            lambda image: adjust(image, factor),
            lambda image: image.info.update(own=[1]) or image,
        ]
    )


def random_ending(choose):
    mean = choose([MEAN, MEAN, [0.5], 0.5, torch.tensor(MEAN), np.array(MEAN), (1, 2)])
    normalize = T.Normalize(mean, choose([STD, STD, (2,), (1, 0, 1)]), choose([False, True]))
    last = choose([normalize, T.RandomHorizontalFlip(), T.RandomGrayscale(0.5), T.ToTensor()])
    return [T.ToTensor(), normalize, last][: choose([0, 0, 1, 2, 2, 3])]


def test_random_transforms_give_torchvisions_images_errors_and_draws():
    for seed in range(800):
        choose = random.Random(seed).choice
        first = choose([lambda image: image, *[lambda image: image.convert("RGB")] * 3])
        steps = first, *(random_step(choose) for _ in range(3)), *random_ending(choose)
        transform, file = T.Compose(steps), choose(FILES)
        found = outcome(transform, seed, Recorder(), file, replays=True)
        assert found == outcome(transform, seed, None, file), (seed, transform)


@pytest.mark.parametrize(
    "make",
    [
        T.RandomHorizontalFlip,
        T.RandomGrayscale,
        functools.partial(T.RandomApply, [T.RandomInvert(1)]),
    ],
)
@pytest.mark.parametrize("offset", [-1e-7, -1e-12, 0, 1e-12, 1e-7])
def test_a_chance_next_to_the_draw_falls_on_torchs_side(make, offset):
    torch.manual_seed(0)
    transform = make(p=torch.rand(1).item() + offset)
    assert outcome(transform, 0, Recorder()) == outcome(transform, 0)


@pytest.mark.parametrize(
    "path",
    [
        *(f"torch:{name}" for name in ("rand", "randint", "randperm", "empty", "exp", "log")),
        *(f"PIL.Image:Image.{name}" for name in ("crop", "resize", "transpose")),
        *(f"PIL.ImageEnhance:{name}.enhance" for name in ("Color", "Contrast", "Brightness")),
        *(f"{F.__name__}:{name}" for name in ("crop", "resize", "hflip", "adjust_contrast")),
        *(f"{F.__name__}:{name}" for name in ("resized_crop", "adjust_hue", "rgb_to_grayscale")),
        *(f"{F.__name__}:{name}" for name in ("to_tensor", "normalize", "get_dimensions")),
        *(f"{T.__name__}:{name}.forward" for name in ("RandomApply", "ColorJitter", "Normalize")),
        "torchvision.transforms._functional_pil:get_dimensions",
        "torchvision.transforms._functional_pil:hflip",
        "torch.nn:Module.__call__",
        "torchvision.transforms:ToTensor.__call__",
        "torchvision.transforms:ColorJitter.get_params",
        "torchvision.transforms:RandomResizedCrop.get_params",
    ],
)
def test_a_patched_function_is_called_as_often_as_ever(path, monkeypatch):
    outcome(EVERY_STEP, 0, Recorder())  # so that the patch is seen even after the shortcut's use
    original, calls, counts = pkgutil.resolve_name(path), [], []

    @functools.wraps(original)
    def patched(*arguments, **options):
        calls.append(None)
        return original(*arguments, **options)

    is_static = path.endswith("get_params")
    monkeypatch.setattr(path.replace(":", "."), staticmethod(patched) if is_static else patched)

    def counted(image):
        calls.clear()
        image = EVERY_STEP(image)
        counts.append(len(calls))
        return image

    assert outcome(counted, 0, Recorder()) == outcome(counted, 0)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    "register",
    [
        torch.nn.Module.register_forward_hook,
        torch.nn.Module.register_forward_pre_hook,
        lambda _, hook: torch.nn.modules.module.register_module_forward_hook(hook),
        lambda _, hook: torch.nn.modules.module.register_module_forward_pre_hook(hook),
    ],
)
def test_a_hook_takes_effect(register):
    flip = T.RandomHorizontalFlip(1.0)
    transform = T.Compose([EVERY_STEP.transforms[0], flip])
    without = outcome(transform, 0)
    with register(flip, lambda _, inputs, *result: inputs[0].rotate(180)):
        assert outcome(transform, 0, Recorder()) == outcome(transform, 0) != without


def test_a_method_that_is_set_on_one_transform_takes_effect():
    crop, flip = T.RandomResizedCrop(8), T.RandomHorizontalFlip()
    crop.get_params, flip.forward = lambda *_: (1, 2, 3, 4), F.vflip
    transform = T.Compose([EVERY_STEP.transforms[0], crop, flip])
    assert outcome(transform, 0, Recorder()) == outcome(transform, 0)


def test_a_compose_makes_no_image_between_the_steps_that_it_knows(monkeypatch):
    made, hold = [], LazyCore.hold
    with recording(Recorder()):
        image = Image.open(io.BytesIO(FILES[0])).convert("RGB")
        monkeypatch.setattr(LazyCore, "hold", lambda *both: made.append(hold(*both)))
        assert recorded_of(T.Compose(EVERY_STEP.transforms[1:])(image))
    assert not made


@pytest.mark.parametrize("name", ["convert", "copy"])
def test_converting_rgb_to_rgb_calls_a_patched_method(name, monkeypatch):
    original = getattr(Image.Image, name)
    flipped = functools.wraps(original)(lambda *arguments: original(*arguments).transpose(1))
    without = outcome(EVERY_STEP.transforms[0], 0)
    monkeypatch.setattr(Image.Image, name, flipped)
    ours = outcome(EVERY_STEP.transforms[0], 0, Recorder())
    assert ours == outcome(EVERY_STEP.transforms[0], 0) != without


def moved(mask, how=T.InterpolationMode.NEAREST):
    return F.hflip(F.resized_crop(mask, 3, 2, 17, 15, [12, 40], how))


@pytest.mark.parametrize("file", FILES[-4:], ids=["P", "transparent", "L", "GIF"])
@pytest.mark.parametrize("how", [T.InterpolationMode.NEAREST, T.InterpolationMode.BICUBIC])
@pytest.mark.parametrize("recolours", [False, True])
def test_a_mask_keeps_its_values_and_its_palette(file, how, recolours):
    def transform(mask):
        if recolours and mask.mode == "P":
            mask.load()
            mask.palette.getcolor(mask.getpalette() and (1, 2, 3), mask.copy())
        result = moved(mask, how)
        assert result.palette is None or result.palette is not mask.palette
        return result

    ours = outcome(transform, 0, Recorder(), file, replays=True)
    assert ours == outcome(transform, 0, None, file) and ours[0][2] == (40, 12)


def test_a_mask_that_is_not_yet_loaded_takes_the_shortcuts(monkeypatch):
    for name in ("crop", "resize", "transpose"):
        monkeypatch.setattr(LazyCore, name, None)
    with recording(Recorder()):
        masks = [moved(Image.open(io.BytesIO(file))) for file in FILES[-4:-1]]
    assert all(recorded_of(mask).source.is_encoded for mask in masks)


@pytest.mark.parametrize("box", [(0, 0, -1, 5), (0, 0, 5, -1), (0, 0, 0, 0), (1, 1, 5, 5)])
def test_a_bad_box_is_refused_before_a_cut_file_is(box):
    def transform(mask):
        return F.resized_crop(mask, *box, [9, 9])

    cut = FILES[-4][:-100]
    assert outcome(transform, 0, Recorder(), cut) == outcome(transform, 0, None, cut)


def test_a_crop_keeps_to_the_limit_on_pixels(monkeypatch):
    def transform(image):
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
        try:
            return moved(image.convert("RGB"))
        finally:
            monkeypatch.undo()

    ours = outcome(transform, 0, Recorder())
    assert ours == outcome(transform, 0) and "DecompressionBombError" in ours[0]


def test_a_step_that_does_nothing_gives_the_very_image():
    with recording(Recorder()):
        image = Image.open(io.BytesIO(FILES[0])).convert("RGB")
        assert T.Compose([T.RandomHorizontalFlip(0.0), T.ColorJitter()])(image) is image


def test_a_replaced_enhancer_and_a_subclass_take_effect(monkeypatch):
    class Twice(T.ColorJitter):
        def get_params(self, *ranges):
            return [0, 2, 0], 1.2, None, 0.3, None

    monkeypatch.setattr(ImageEnhance, "Brightness", ImageEnhance.Sharpness)
    assert outcome(Twice(), 0, Recorder()) == outcome(Twice(), 0)


def test_another_default_dtype_draws_as_it_does_without_recording():
    torch.set_default_dtype(torch.float64)
    try:
        assert outcome(EVERY_STEP, 0, Recorder()) == outcome(EVERY_STEP, 0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_transforms_can_be_scripted_while_recording():
    steps = torch.nn.Sequential(
        *EVERY_STEP.transforms[1:3], T.ColorJitter(0.4), T.RandomGrayscale()
    )
    pixels = F.pil_to_tensor(picture(0))
    with recording(Recorder()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scripted = torch.jit.script(steps)
    results = [(torch.manual_seed(0), one(pixels))[1] for one in (scripted, steps)]
    assert torch.equal(*results)
