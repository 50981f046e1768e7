"""Steady rates of the JPEG decoders, and the time of our kernels."""

import collections
import itertools
import os
import re

import torch
from torchvision.datasets import ImageFolder

import torchdali as td
from benchmarks.measure import consume, timed
from benchmarks.workload import BATCH, WORKERS, recipe


def _loader(root, decoder, batch):
    dataset = ImageFolder(root, recipe())
    return td.DataLoader(dataset, batch, True, num_workers=WORKERS, decoder=decoder)


def loading(workload, files="photos", decoder="cuda", batch=BATCH, batches_a_run=100, cores=None):
    name = f"{files}, batch {batch}, {decoder}"
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        name += f", on {cores} cores"
    loader = _loader(workload.root.with_name(files), decoder, batch)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    consume(batches, 24)
    runs = [timed(lambda: consume(batches, batches_a_run)) for _ in range(workload.runs)]
    print(stats := loader.stats())
    assert stats["decoded"][decoder] > 4 * stats["decoded"]["cpu"], "this has timed Pillow"
    return {name: runs}


def gpu_time(workload):
    """The rate that the kernels' own time allows, and that time by kernel."""
    loader = _loader(workload.root, "cuda", BATCH)
    batches = iter(loader)
    consume(batches, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run = timed(lambda: consume(batches, 60))
    totals, counts = collections.Counter(), collections.Counter()
    for event in profile.key_averages():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"void |td::|\(.*", "", event.key).strip()
            totals[name] += event.device_time_total
            counts[name] += event.count
    images = counts["augment<int, 2>"] / 2 * BATCH  # some batches are made ahead
    for name, microseconds in totals.most_common():
        print(f"{microseconds / images:6.2f} µs an image  {name}")
    busy = sum(time for name, time in totals.items() if not name.startswith("Memcpy"))
    return {"kernels alone": [run | {"rate": 1e6 * images / busy}]}
