"""A row for each op: how to make it, what it takes, and how close its kernel has to be."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torchvision import transforms as v1
from torchvision.transforms import AutoAugmentPolicy, v2
from torchvision.transforms import InterpolationMode as Mode

import torchdali as td

ours = td.transforms
# The share of values that have to be within so many levels.
SAME, COLOUR, WARP = (1.0, 0), (0.999, 1), (0.99, 1)
STARTS = {
    "pil": lambda T: [],
    "bytes": lambda T: [T.PILToTensor()],
    "floats": lambda T: [T.PILToTensor(), T.ConvertImageDtype(torch.float32)],
}


class Case(NamedTuple):
    make: Callable  # of the transforms module
    on_tensors: tuple = COLOUR
    on_pil: tuple = SAME
    modules: tuple = (v1, v2)
    starts: tuple = tuple(STARTS)


def only_v2(make, *bounds, **options):
    return Case(make, *bounds, modules=(v2,), **options)


BYTES, TENSORS = ("pil", "bytes"), ("bytes", "floats")
FILL = (200, 30, 90)


CASES = {
    "ColorJitter": Case(lambda T: T.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    "ColorJitter-hue": Case(lambda T: T.ColorJitter(hue=0.5)),
    "ColorJitter-strong": Case(lambda T: T.ColorJitter((0, 3), (0, 3), (0, 3))),
    "Grayscale": Case(lambda T: T.Grayscale()),
    "Grayscale-3": Case(lambda T: T.Grayscale(3)),
    "RandomGrayscale": Case(lambda T: T.RandomGrayscale(0.6)),
    "RandomInvert": Case(lambda T: T.RandomInvert(), SAME),
    "RandomPosterize": Case(lambda T: T.RandomPosterize(3), SAME, starts=BYTES),
    "RandomPosterize-floats": only_v2(lambda T: T.RandomPosterize(2), SAME, starts=("floats",)),
    "RandomSolarize": Case(lambda T: T.RandomSolarize(100.5), SAME, starts=BYTES),
    "RandomSolarize-floats": Case(lambda T: T.RandomSolarize(0.4), SAME, starts=("floats",)),
    "RandomAutocontrast": Case(lambda T: T.RandomAutocontrast(0.8), SAME),
    "RandomEqualize": Case(lambda T: T.RandomEqualize(0.8), SAME, starts=BYTES),
    "RandomEqualize-floats": only_v2(lambda T: T.RandomEqualize(0.8), SAME, starts=("floats",)),
    "RandomAdjustSharpness": Case(lambda T: T.RandomAdjustSharpness(2.3, 0.8)),
    "RandomAdjustSharpness-soft": Case(lambda T: T.RandomAdjustSharpness(0.3, 0.8)),
    "RandomPhotometricDistort": only_v2(lambda T: T.RandomPhotometricDistort()),
    "RandomChannelPermutation": only_v2(lambda T: T.RandomChannelPermutation(), SAME),
    "GaussianBlur": Case(lambda T: T.GaussianBlur((5, 23)), COLOUR, COLOUR),
    "GaussianNoise": only_v2(lambda T: T.GaussianNoise(0.02), SAME, starts=TENSORS),
    "GaussianNoise-unclipped": only_v2(lambda T: T.GaussianNoise(clip=False), SAME, starts=TENSORS),
    "RGB": only_v2(lambda T: T.Compose([T.Grayscale(), T.RGB(), T.RandomErasing(value=FILL)])),
    **{
        f"{name}-{mode.value}": Case(
            lambda T, make=make, mode=mode: make(T, interpolation=mode, fill=1),
            WARP,
            starts=("pil",) if mode == Mode.BICUBIC else tuple(STARTS),
        )
        for mode in (Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC)
        for name, make in {
            "RandomRotation": lambda T, **common: T.RandomRotation(180, **common),
            "RandomRotation-expand": lambda T, **common: T.RandomRotation(
                99, expand=True, **common
            ),
            "RandomAffine": lambda T, **common: T.RandomAffine(
                30, (0.1, 0.2), (0.7, 1.4), (-9, 9, -20, 5), **common
            ),
            "RandomPerspective": lambda T, **common: T.RandomPerspective(0.6, 0.8, **common),
        }.items()
    },
    "RandomRotation-diagonal": Case(lambda T: T.RandomRotation((135, 135), Mode.BILINEAR), WARP),
    "RandomRotation-right": Case(lambda T: T.RandomRotation((90, 90), expand=True), WARP),
    "RandomRotation-center": Case(
        lambda T: T.RandomRotation(40, center=(5, 9), fill=FILL), WARP, starts=BYTES
    ),
    "RandomAffine-center": Case(lambda T: T.RandomAffine(20, shear=9, center=(9, 2)), WARP),
    **{
        f"RandomAffine-by-{scale}": Case(
            lambda T, scale=scale: T.RandomAffine(0, scale=(scale, scale)), WARP
        )
        for scale in (1.2, 1.5)
    },
    "RandomAffine-scale": Case(lambda T: T.RandomAffine(0, (0.3, 0.3), (0.5, 2)), WARP),
    "ElasticTransform": Case(lambda T: T.ElasticTransform(sigma=2.0), WARP, WARP),
    "ElasticTransform-uneven": Case(
        lambda T: T.ElasticTransform((9.0, 40.0), (1.0, 2.0), Mode.NEAREST, 1), WARP, WARP
    ),
    "RandomResize": only_v2(lambda T: T.RandomResize(20, 26)),
    "RandomShortestSize": only_v2(lambda T: T.RandomShortestSize([20, 31, 90], 100)),
    "ScaleJitter": only_v2(lambda T: T.ScaleJitter((50, 70), (0.4, 1.6))),
    "RandomZoomOut": only_v2(lambda T: T.RandomZoomOut(1, (1, 2)), SAME),
    "FiveCrop": Case(lambda T: T.FiveCrop((20, 25)), SAME),
    "TenCrop": Case(lambda T: T.TenCrop((20, 25)), SAME),
    "TenCrop-vertical": Case(lambda T: T.TenCrop(21, True), SAME),
    "RandAugment": Case(lambda T: T.RandAugment(), WARP, starts=BYTES),
    "RandAugment-floats": only_v2(lambda T: T.RandAugment(3, 20), WARP, starts=("floats",)),
    "RandAugment-bilinear": Case(
        lambda T: T.RandAugment(3, 30, interpolation=Mode.BILINEAR, fill=FILL), WARP, starts=BYTES
    ),
    "TrivialAugmentWide": Case(lambda T: T.TrivialAugmentWide(), WARP, starts=BYTES),
    "TrivialAugmentWide-bilinear": Case(
        lambda T: T.TrivialAugmentWide(interpolation=Mode.BILINEAR), WARP, starts=BYTES
    ),
    **{
        f"AutoAugment-{policy.value}": Case(
            lambda T, policy=policy: T.AutoAugment(policy), WARP, starts=BYTES
        )
        for policy in AutoAugmentPolicy
    },
    "AugMix": Case(lambda T: T.AugMix(), WARP, WARP, starts=BYTES),
    "AugMix-deep": Case(lambda T: T.AugMix(9, 2, 2, 0.3, False), WARP, WARP, starts=BYTES),
    "RandomErasing": Case(lambda T: T.RandomErasing(0.7), SAME, starts=TENSORS),
    "RandomErasing-noise": Case(lambda T: T.RandomErasing(value="random"), SAME, starts=TENSORS),
    "RandomErasing-pil": only_v2(lambda T: T.RandomErasing(value=FILL), starts=("pil",)),
    "RandomApply": Case(
        lambda T: T.RandomApply([T.RandomCrop(24, 2), T.RandomInvert(), T.Pad(1)], 0.6), SAME
    ),
    "RandomApply-math": Case(
        lambda T: T.RandomApply([T.Normalize([0.5], [0.3])]), SAME, starts=("floats",)
    ),
    "RandomChoice": Case(
        lambda T: T.RandomChoice(
            [T.Resize(20), T.Compose([T.RandomVerticalFlip(), T.Resize(41)]), T.RandomInvert(1)],
            [1, 2, 3],
        )
    ),
    "RandomChoice-converting": Case(
        lambda T: T.RandomChoice(
            [
                T.Compose([T.Resize(32), T.CenterCrop(24), T.RandomInvert(), T.ToTensor()]),
                T.Compose([T.RandomResizedCrop(24), T.ToTensor(), T.Normalize([0.5], [0.3])]),
            ]
        ),
        starts=("pil",),
    ),
    "RandomOrder": Case(
        lambda T: T.RandomOrder([T.Pad(3), T.RandomInvert(1), T.RandomApply([T.CenterCrop(22)])]),
        SAME,
    ),
}
# Settings that leave an op few results, so that ours can be found among torchvision's.
FEW = {
    "ColorJitter": Case(lambda T: T.ColorJitter((1.3, 1.3), (0.6, 0.6), (1.5, 1.5), (-0.2, -0.2))),
    "RandomPhotometricDistort": only_v2(
        lambda T: T.RandomPhotometricDistort((1.2, 1.2), (0.6, 0.6), (1.5, 1.5), (0.1, 0.1), 1.0)
    ),
    "GaussianBlur": Case(lambda T: T.GaussianBlur((3, 9), 1.5)),
    "RandomRotation": Case(lambda T: T.RandomRotation((33, 33), Mode.BILINEAR, True, fill=FILL)),
    "RandomAffine": Case(
        lambda T: T.RandomAffine((9, 9), (0.04, 0.04), (1.25, 1.25), (5, 5, -8, -8), center=(3, 4))
    ),
    "RandomPerspective": Case(lambda T: T.RandomPerspective(0.07, 0.7, fill=9), starts=("bytes",)),
    "RandomResize": CASES["RandomResize"],
    "RandomShortestSize": CASES["RandomShortestSize"],
    "ScaleJitter": only_v2(lambda T: T.ScaleJitter((50, 70), (0.7, 0.7))),
    "RandomZoomOut": only_v2(lambda T: T.RandomZoomOut(7, (1.125, 1.125))),
    "RandAugment": Case(lambda T: T.RandAugment(1, 17, fill=FILL)),
    "TrivialAugmentWide": Case(lambda T: T.TrivialAugmentWide(2, Mode.BILINEAR)),
    "AutoAugment": Case(lambda T: _with_few_policies(T.AutoAugment(AutoAugmentPolicy.SVHN))),
    "RandomErasing": Case(
        lambda T: T.RandomErasing(0.8, (0.8, 0.8), (0.85, 0.85), FILL), starts=("bytes",)
    ),
    "RandomApply": Case(lambda T: T.RandomApply([T.RandomInvert(), T.Pad(1)], 0.6)),
    **{
        name: CASES[name]
        for name in (
            "Grayscale RandomGrayscale RandomInvert RandomPosterize RandomSolarize RandomEqualize "
            "RandomAutocontrast RandomAdjustSharpness RandomChannelPermutation FiveCrop TenCrop "
            "TenCrop-vertical RandomChoice RandomOrder"
        ).split()
    },
}


def _with_few_policies(transform):
    del getattr(transform, "policies" if hasattr(transform, "policies") else "_policies")[4:]
    return transform


OURS = {
    "ThreeCrop": only_v2(lambda _: ours.ThreeCrop(24), SAME),
    "PilGaussianBlur": only_v2(lambda _: ours.PilGaussianBlur((0, 6), 0.8), SAME, starts=BYTES),
    "MultiView": only_v2(
        lambda T: ours.MultiView([T.RandomInvert(), *[T.RandomCrop(9)] * 2, T.FiveCrop(7)]), SAME
    ),
    "Rotate": only_v2(lambda _: ours.Rotate(lambda n: 25 * n, "bilinear", True), WARP),
    "Crop": only_v2(lambda _: ours.Crop(lambda n: (n - 4, -n, 20 + 3 * n, 30)), SAME),
    "WarpAffine": only_v2(
        lambda _: ours.WarpAffine(lambda n: [[1.1, n / 9, 3], [0.1, 0.8, -n]], (90, 30)), WARP
    ),
    "ColorTwist": only_v2(
        lambda _: ours.ColorTwist((-90, 90), (0, 2), 1.2, (0.5, 1.5)), COLOUR, COLOUR
    ),
    "Water": only_v2(
        lambda _: ours.Water(4, 3, 0.2, phase_y=1, interpolation="bilinear"), WARP, WARP
    ),
    "Sphere": only_v2(lambda _: ours.Sphere(fill=1, p=0.7), WARP, WARP),
    "Jitter": only_v2(lambda _: ours.Jitter(5), SAME),
    "OnGpu": only_v2(
        lambda T: T.Compose([ours.OnGpu(lambda x: x.flip(-3)), T.RandomCrop(20)]), SAME
    ),
}


def combinations(cases):
    return [
        (name, T, start)
        for name, case in cases.items()
        for T in case.modules
        for start in case.starts
    ]


def name_of(value):
    return {v1: "v1", v2: "v2"}.get(value, value)
