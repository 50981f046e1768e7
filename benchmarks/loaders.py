"""The cases that time our loader and torch's."""

import torch
from torchvision.datasets import ImageFolder

import torchdali as td
from benchmarks.measure import consume, timed
from benchmarks.workload import BATCH, WORKERS, recipe


def ours(dataset, workers=8, **options):
    return td.DataLoader(dataset, BATCH, True, num_workers=workers, pin_memory=True, **options)


def folder(workload):
    """Whole epochs, start-up included, while watching the memory of the whole device."""
    torch.zeros(1, device="cuda")
    free = lowest = torch.cuda.mem_get_info()[0]
    loader = ours(ImageFolder(workload.root, recipe()))
    print(loader.explain())
    consume(loader, 8)
    # Only the two that the loop holds at a handover. Batches under way count against us.
    batch_bytes = 2 * BATCH * 3 * 224 * 224 * 4

    def epoch():
        nonlocal lowest
        batches, images = iter(loader), 0
        while count := consume(batches, 100):
            images, lowest = images + count, min(lowest, torch.cuda.mem_get_info()[0])
        return images

    runs = []
    for _ in range(max(workload.runs, workload.memory_images // workload.files)):
        runs.append(timed(epoch) | {"megabytes": (free - lowest - batch_bytes) / 1e6})
    print(loader.stats())
    return {"folder": runs}


class Own(torch.utils.data.Dataset):
    def __init__(self, root):
        self.samples = ImageFolder(root).samples
        self.transform = td.defer(recipe())

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.transform(td.EncodedImage(path)), label


def deferred(workload):
    loader = ours(Own(workload.root), workers=4)
    consume(loader, 8)
    runs = [timed(lambda: consume(loader)) for _ in range(workload.runs)]
    print(loader.stats())
    return {"defer": runs}


def _rounds(loader, runs, device):
    """Workers finish together, so a run is two whole rounds of them, after one to warm up."""
    batches = iter(loader)
    consume(batches, WORKERS, device)
    return [timed(lambda: consume(batches, 2 * WORKERS, device)) for _ in range(runs)]


def on_workers(workload):
    """Every case in which the CPU decodes."""
    dataset, results = ImageFolder(workload.root), {}
    torchs = torch.utils.data.DataLoader
    for name, make, lambda_at, device in (
        ("torch", torchs, None, "cuda"),
        ("lambda first", td.DataLoader, 0, "cuda"),
        ("lambda middle", td.DataLoader, 2, "cuda"),
        ("lambda last", td.DataLoader, 4, "cuda"),
        ("torch, no GPU", torchs, None, "cpu"),
        ("no GPU", td.DataLoader, None, "cpu"),
    ):
        dataset.transform = recipe(lambda_at)
        options = {"device": device} if make is td.DataLoader else {}
        loader = make(
            dataset, BATCH, True, num_workers=WORKERS, pin_memory=device == "cuda", **options
        )
        results[name] = _rounds(loader, workload.runs, device)
    return results
