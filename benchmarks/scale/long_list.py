"""How long an `ImageList` of millions of paths takes to give a batch, and in how much memory."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNTS = 1_400_000, 14_000_000
FORMS = "generator", "list"
_BATCH = 256


def measure(device="cuda", counts=COUNTS):
    """By form of the paths and then by their count, the figures of a fresh process."""
    from torchdali.cli.sample_images import write_folder

    with tempfile.TemporaryDirectory() as folder:
        _write_listings(Path(folder), sorted(write_folder(Path(folder)).glob("*/*")), counts)
        return {
            form: {str(count): _in_a_process(folder, form, count, device) for count in counts}
            for form in FORMS
        }


def _write_listings(folder, images, counts):
    """Text files of a path a line. They are 1,000 hard links of 50 characters, over and over."""
    classes = [f"n{number * 12_345_679 % 10**8:08}" for number in range(1, 1001)]
    names = [f"imagenet21k_resized/{one}/{one}_{at:05}.JPEG" for at, one in enumerate(classes)]
    for name, image in zip(names, itertools.cycle(images)):
        (folder / name).parent.mkdir(parents=True)
        os.link(image, folder / name)
    for count in counts:
        with open(folder / f"{count}.txt", "w") as file:
            file.writelines(itertools.islice(itertools.cycle(f"{one}\n" for one in names), count))


def _in_a_process(folder, form, count, device):
    command = [sys.executable, "-m", __spec__.name, folder, form, str(count), device]
    done = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    )
    figures = json.loads(done.stdout.splitlines()[-1])
    print(form, count, {name: round(value, 1) for name, value in figures.items()}, flush=True)
    return figures


def _run(folder, form, count, device):
    """A generator reads the listing within the time. A list is made before, and stays in memory.

    Imports and CUDA's start are outside the time, and within the memory.
    """
    import numpy as np
    import torch
    from torchvision import transforms as T

    import torchdali as td
    from benchmarks.measure import resident_megabytes

    torch.zeros(1, device=device)
    transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()])
    labels = np.resize(np.arange(1000, dtype=np.int32), count)
    with open(Path(folder, f"{count}.txt")) as file:
        paths = map(str.rstrip, file)
        if form == "list":
            paths, labels = list(paths), labels.tolist()
        before, start = resident_megabytes(), time.perf_counter()
        dataset = td.datasets.ImageList(paths, labels, transform, root=folder)
    made = time.perf_counter()
    images, _ = next(iter(td.DataLoader(dataset, _BATCH, shuffle=True, device=device)))
    images.sum().item()
    return {
        "seconds": time.perf_counter() - start,
        "construction_seconds": made - start,
        "peak_megabytes": resident_megabytes("VmHWM"),
        "megabytes_before": before,
    }


if __name__ == "__main__":
    folder, form, count, device = sys.argv[1:]
    print(json.dumps(_run(folder, form, int(count), device)))
