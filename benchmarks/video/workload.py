"""The recipe that the video cases share."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torchvision.transforms import v2

from benchmarks.workload import MEAN, STD

BATCH, FRAMES, STRIDE, SIDE = 16, 16, 4, 224


@dataclass
class VideoWorkload:
    root: Path
    source: Path
    runs: int
    seconds: float = 1.0  # the least that a run takes, where it has no fixed length

    def folder(self, name):
        return self.root / name


def recipe():
    return v2.Compose(
        [
            v2.RandomResizedCrop(SIDE),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
