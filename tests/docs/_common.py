"""The files and names that every page may use without making them."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import torchdali as td
from tests import helpers, videos

CLASSES = 3


class Model(torch.nn.Module):
    """Classifies images or clips of any size."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, CLASSES)

    def forward(self, pixels):
        return self.head(pixels.float().movedim(-3, 1).flatten(2).mean(2))


def write_files(folder):
    for split in ("train", "val"):
        helpers.write_pictures(folder / split, classes=CLASSES)
    video = videos.write(folder / "video.mp4", ticks=range(70))
    for number in range(CLASSES):
        link(video, folder / f"videos/class{number}/clip{number}.mp4")


def link(file, name):
    """Puts `file` under another name too."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    os.link(file, name)


def names(device):
    scale = v2.ToDtype(torch.float32, scale=True)
    transform = helpers.train_recipe(size=32)
    dataset = td.datasets.ImageFolder("train", transform)
    model = Model().to(device)
    return {
        "td": td,
        "torch": torch,
        "F": torch.nn.functional,
        "T": transforms,
        "v2": v2,
        "tv_tensors": tv_tensors,
        "np": np,
        "Image": Image,
        "Path": Path,
        "device": torch.device(device),
        "root": "train",
        "paths": [Path(path) for path, _ in dataset.samples],
        "mean": helpers.MEAN,
        "std": helpers.STD,
        "transform": transform,
        "clip_transform": v2.Compose([v2.RandomResizedCrop(32), scale]),
        "dataset": dataset,
        "loader": td.DataLoader(dataset, 4),
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), 0.1),
        "epochs": 2,
    }
