"""Datasets as their users write them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T
from torchvision.transforms import functional as F

import torchdali as td
from benchmarks.workload import MEAN, STD, recipe

_SIZE = [224, 224]


def folder(root, transform=recipe):
    return datasets.ImageFolder(root, transform(), is_valid_file=lambda _: True)


class Photos(data.Dataset):
    def __init__(self, root, transform=recipe):
        self.samples, self.transform = datasets.ImageFolder(root).samples, transform()

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.transform(Image.open(path).convert("RGB")), label


class Deferred(Photos):
    """With the two edits that spare the workers the transform's Python."""

    def __init__(self, root, as_bytes=False):
        super().__init__(root, lambda: td.defer(recipe()))
        self.as_bytes = as_bytes

    def __getitem__(self, index):
        path, label = self.samples[index]
        source = Path(path).read_bytes() if self.as_bytes else path
        return self.transform(td.EncodedImage(source)), label


class Segmentation(data.Dataset):
    """A JPEG and a palette PNG, with one crop and one flip for both."""

    def __init__(self, root):
        self.images = sorted(map(str, root.glob("*/*")))
        self.masks = sorted(map(str, root.with_name("mask").glob("*/*")))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image, mask = Image.open(self.images[index]).convert("RGB"), Image.open(self.masks[index])
        box = T.RandomResizedCrop.get_params(image, (0.08, 1.0), (3 / 4, 4 / 3))
        image = F.resized_crop(image, *box, _SIZE)
        mask = F.resized_crop(mask, *box, _SIZE, T.InterpolationMode.NEAREST)
        if torch.rand(1) < 0.5:
            image, mask = F.hflip(image), F.hflip(mask)
        return F.normalize(F.to_tensor(image), MEAN, STD), F.pil_to_tensor(mask)


class Cifar(datasets.CIFAR10):
    """Noise in place of the download, laid out in memory as torchvision lays out the real set."""

    def __init__(self, _):
        steps = T.RandomCrop(32, 4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)
        datasets.VisionDataset.__init__(self, None, transform=T.Compose(steps))
        rng = np.random.default_rng(0)
        self.data = rng.integers(0, 256, (50_000, 3, 32, 32), np.uint8).transpose(0, 2, 3, 1)
        self.targets = rng.integers(0, 10, 50_000).tolist()


class Tokens(data.Dataset):
    """Windows of a text, as a language model is trained on."""

    def __init__(self, _):
        self.text = np.random.default_rng(0).integers(0, 50_000, 1 << 20, np.uint16)

    def __len__(self):
        return len(self.text) - 512

    def __getitem__(self, index):
        return torch.from_numpy(self.text[index : index + 512].astype(np.int64)), index
