"""`torchdali demo`: the training recipe over a folder, beside torch's loader; then a clip."""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

from torchdali.cli.demo_clip import labelled_clip
from torchdali.cli.pictures import IMAGENET, arranged, keep_out_of, pictures_of
from torchdali.cli.sample_images import write_folder
from torchdali.loader.data_loader import DataLoader


def demo(data: Path | None, output: Path, seconds: float) -> None:
    if data is not None:
        keep_out_of(data, output)
    with tempfile.TemporaryDirectory() as scratch:
        images = _compare(data or write_folder(Path(scratch)), seconds)
        print()
        arranged(images + labelled_clip(Path(scratch)), columns=8, gap=2).save(output)
    print(f"\nOne batch of images, and that clip, are pictured in {output}")


def _compare(root: Path, seconds: float) -> list[Image.Image]:
    """Prints both rates, and gives some images of a batch."""
    recipe = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(*IMAGENET),
    ]
    dataset = ImageFolder(root, transforms.Compose(recipe))
    on_gpu = torch.cuda.is_available()
    settings: dict[str, Any] = {
        "batch_size": 256 if on_gpu else 32,
        "sampler": torch.utils.data.RandomSampler(dataset, num_samples=1 << 30),
        "num_workers": min(16, len(os.sched_getaffinity(0))),
        "pin_memory": on_gpu,
    }
    ours = DataLoader(dataset, **settings)
    print(ours.explain(), end="\n\n", flush=True)
    for name, loader in (
        ("torchdali", ours),
        ("torch DataLoader", torch.utils.data.DataLoader(dataset, **settings)),
    ):
        print(f"{name:<17}{_rate(loader, seconds, on_gpu):>8,.0f} images/s", flush=True)
    if not on_gpu:
        print("There is no GPU here, so both ran on the CPU.")

    return pictures_of(next(iter(ours))[0][:32], IMAGENET)


def _rate(loader: torch.utils.data.DataLoader[Any], seconds: float, on_gpu: bool) -> float:
    batches = iter(loader)

    def take_round() -> int:
        # Workers finish together, so only whole rounds of them give a true rate.
        taken = (next(batches)[0] for _ in range(loader.num_workers))
        count = sum(len(images.cuda(non_blocking=True) if on_gpu else images) for images in taken)
        if on_gpu:
            torch.cuda.synchronize()
        return count

    take_round()
    start, count = time.perf_counter(), take_round()
    while time.perf_counter() - start < seconds:
        count += take_round()
    return count / (time.perf_counter() - start)
