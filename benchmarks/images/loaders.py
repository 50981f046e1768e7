"""The cases that time whole epochs, with their start."""

import functools

import torch
from torchvision.datasets import ImageFolder

import torchdali as td
from benchmarks.images.datasets import Deferred
from benchmarks.measure import consume, timed
from benchmarks.workload import BATCH, WORKERS, recipe


def ours(dataset, workers=8, **options):
    return td.DataLoader(dataset, BATCH, True, num_workers=workers, pin_memory=True, **options)


def _batch_blocks():
    """The sizes of the blocks that torch's allocator has taken for batches."""
    sizes = (segment["total_size"] for segment in torch.cuda.memory_snapshot())
    return [size for size in sizes if 0 <= size - BATCH * 3 * 224 * 224 * 4 <= 2 << 20]


def epochs(workload, decoder):
    """Whole epochs, start-up included, while watching the memory of the whole device."""
    torch.zeros(1, device="cuda")
    free = lowest = torch.cuda.mem_get_info()[0]
    loader = ours(ImageFolder(workload.root, recipe()), decoder=decoder)
    print(loader.explain())
    consume(loader, 8)

    def epoch():
        nonlocal lowest
        batches, images = iter(loader), 0
        while count := consume(batches, 100):
            images, lowest = images + count, min(lowest, torch.cuda.mem_get_info()[0])
        return images

    runs = []
    for _ in range(max(workload.runs, workload.memory_images // workload.files)):
        run, batches = timed(epoch), _batch_blocks()
        megabytes = (free - lowest - sum(batches)) / 1e6
        runs.append(run | {"megabytes": megabytes, "batches held": len(batches)})
    print(loader.stats())
    return {f"epochs, {decoder}": runs}


def deferred(workload, decoder):
    loader = ours(Deferred(workload.root, as_bytes=False), workers=4, decoder=decoder)
    consume(loader, 8)
    of_paths = [timed(lambda: consume(loader)) for _ in range(workload.runs)]
    print(loader.stats())
    batches = iter(ours(Deferred(workload.root, as_bytes=True), workers=4, decoder=decoder))
    consume(batches, 16)
    of_bytes = [timed(lambda: consume(batches, 96)) for _ in range(workload.runs)]
    return {f"defer, {decoder}": of_paths, f"defer of bytes, {decoder}": of_bytes}


def on_workers(workload):
    """Every case in which the CPU decodes, in turns.

    A run is a whole short epoch, so that no batch is made ahead while the clock is stopped.
    """
    dataset, results = ImageFolder(workload.root, recipe()), {}
    consume(ours(dataset), 1)  # starts CUDA and the decoder
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=2 * WORKERS * BATCH)
    torchs = torch.utils.data.DataLoader
    cases = (
        ("torch", torchs, None, "cuda"),
        ("lambda first", td.DataLoader, 0, "cuda"),
        ("lambda middle", td.DataLoader, 2, "cuda"),
        ("lambda last", td.DataLoader, 4, "cuda"),
        ("torch, no GPU", torchs, None, "cpu"),
        ("no GPU", td.DataLoader, None, "cpu"),
    )
    for name, make, lambda_at, device in cases * workload.runs:
        dataset.transform = recipe(lambda_at)
        options = {"device": device} if make is td.DataLoader else {}
        options |= {"sampler": sampler, "num_workers": WORKERS, "pin_memory": device == "cuda"}
        epoch = functools.partial(consume, make(dataset, BATCH, **options), device=device)
        results.setdefault(name, []).append(timed(epoch))
    return results
