"""The recipes, as their users write them."""

import random

import numpy as np
import torch
from PIL import ImageFilter, ImageOps
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchdali as td
from benchmarks.workload import MEAN, STD, recipe

TIMM = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
TIMM |= {"is_training": True, "interpolation": "random"}
MIXUP = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "num_classes": 1000}


def trivial():
    crop, flip, *convert = recipe().transforms
    policy = T.TrivialAugmentWide(interpolation=T.InterpolationMode.BILINEAR)
    return T.Compose([crop, flip, policy, *convert, T.RandomErasing()])


def with_numpy():
    """The usual work, but its last steps are on an array, so each image turns real."""
    crop, flip, *_ = recipe().transforms
    mean, std = (np.float32(values) * 255 for values in (MEAN, STD))

    def normalise(image):
        return torch.from_numpy((np.array(image) - mean) / std).permute(2, 0, 1)

    return T.Compose([crop, flip, normalise])


class Blur:
    def __init__(self, p):
        self.p = p

    def __call__(self, image):
        radius = random.uniform(0.1, 2.0)
        return image.filter(ImageFilter.GaussianBlur(radius)) if random.random() < self.p else image


class Solarize:
    def __init__(self, p):
        self.p = p

    def __call__(self, image):
        return ImageOps.solarize(image) if random.random() < self.p else image


def register_lowerings():
    td.transforms.register_lowering(Blur, lambda blur: td.transforms.PilGaussianBlur(p=blur.p))
    td.transforms.register_lowering(Solarize, lambda solarize: v2.RandomSolarize(128, solarize.p))


def _dino_view(size, scale, *last):
    crop = T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC)
    colour = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)
    convert = T.ToTensor(), T.Normalize(MEAN, STD)
    return T.Compose([crop, T.RandomHorizontalFlip(), *colour, *last, *convert])


class MultiCrop:
    """DINO's two large views and eight small ones."""

    def __init__(self):
        self.first = _dino_view(224, (0.4, 1.0), Blur(1.0))
        self.second = _dino_view(224, (0.4, 1.0), Blur(0.1), Solarize(0.2))
        self.small = _dino_view(96, (0.05, 0.4), Blur(0.5))

    def __call__(self, image):
        return [self.first(image), self.second(image)] + [self.small(image) for _ in range(8)]


def ssd():
    return v2.Compose(
        [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut({tv_tensors.Mask: 0, "others": (123, 117, 104)}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.Resize((300, 300)),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.SanitizeBoundingBoxes(),
            v2.ToPureTensor(),
        ]
    )


def stack_images(samples):
    images, targets = zip(*samples, strict=True)
    return torch.stack(images), targets
