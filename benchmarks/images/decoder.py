"""Steady rates of the JPEG decoders, and the times of our kernels and of our Python."""

import collections
import itertools
import os
import re
import threading
import time

import torch
from torchvision.datasets import ImageFolder

import torchdali as td
from benchmarks.images import recipes
from benchmarks.measure import consume, timed
from benchmarks.workload import BATCH, WORKERS, recipe
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.pipeline import Pipeline


def _loader(root, decoder, batch, transform=recipe):
    dataset = ImageFolder(root, transform())
    return td.DataLoader(dataset, batch, True, num_workers=WORKERS, decoder=decoder)


def loading(
    workload,
    files="photos",
    decoder="cuda",
    batch=BATCH,
    batches_a_run=100,
    cores=None,
    trivial=False,
):
    name = f"{'trivial' if trivial else files}, batch {batch}, {decoder}"
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        name += f", on {cores} cores"
    transform = recipes.trivial if trivial else recipe
    loader = _loader(workload.root.with_name(files), decoder, batch, transform)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    consume(batches, 24)
    runs = [timed(lambda: consume(batches, batches_a_run)) for _ in range(workload.runs)]
    print(stats := loader.stats())
    assert stats["decoded"][decoder] > 4 * stats["decoded"]["cpu"], "this has timed Pillow"
    return {name: runs}


def gpu_time(workload):
    """The rate that the kernels' own time allows, that time by kernel, and the uploads' overlap."""
    loader = _loader(workload.root, "cuda", BATCH)
    batches = iter(loader)
    consume(batches, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run = timed(lambda: consume(batches, 60))
    spans = collections.defaultdict(list)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"void |td::|\(.*", "", event.name).strip()
            spans[name].append((event.time_range.start, event.time_range.end))
    images = len(spans["in_steps<Join, Batch>"]) * BATCH  # some batches are made ahead
    totals = {name: sum(end - start for start, end in own) for name, own in spans.items()}
    for name, microseconds in collections.Counter(totals).most_common():
        print(f"{microseconds / images:6.2f} µs an image  {name}")
    kernels = [span for name, own in spans.items() if "Memcpy" not in name for span in own]
    busy = sum(end - start for start, end in kernels)
    overlap = sum(
        max(0, min(end, kernel_end) - max(start, kernel_start))
        for start, end in spans["Memcpy HtoD"]
        for kernel_start, kernel_end in kernels
    )
    print(f"{overlap / totals['Memcpy HtoD']:.0%} of the uploads' time overlaps kernels")
    figures = {"rate": 1e6 * images / busy, "overlap": overlap / totals["Memcpy HtoD"]}
    return {"kernels alone": [run | figures]}


def python_time(workload):
    """The CPU time that the loader's Python threads take for a batch, outside the native call."""
    library, native = gpu_for(torch.device("cuda", 0)).library, []

    def counted(function, sign):
        def call(*arguments):
            start = time.thread_time()
            try:
                return function(*arguments)
            finally:
                native.append(sign * (time.thread_time() - start))

        return call

    def python_seconds():
        clocks = (time.pthread_getcpuclockid(thread.ident) for thread in threading.enumerate())
        return sum(map(time.clock_gettime, clocks)) - sum(native)

    def run_files(own, files, decoder, limit, targets, run=Pipeline.run_files):
        return run(own, files, decoder, limit, counted(targets, -1))  # which is Python again

    library.run, Pipeline.run_files = counted(library.run, 1), run_files
    batches, runs = iter(_loader(workload.root, "cuda", BATCH)), []
    consume(batches, 24)
    count = (workload.files // BATCH - 30) // workload.runs
    for _ in range(workload.runs):
        before = python_seconds()
        run = timed(lambda: sum(len(images) for images, _ in itertools.islice(batches, count)))
        runs.append(run | {"ms": 1000 * (python_seconds() - before) / count})
    return {"Python's time": runs}
