"""The cases that time our loader on videos."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import torch

import torchdali as td
from benchmarks.measure import consume, resident_megabytes, steady_runs, timed
from benchmarks.video.sets import SETS
from benchmarks.video.workload import BATCH, FRAMES, STRIDE, recipe
from torchdali.media.video import index_store, indexer
from torchdali.media.video.index_store import IndexStore, packed_index

_SOAK_CLIPS, _MANY_VIDEOS, _CLASSES = 20_000, 250_000, 400


def _random_clips(folder, clips_per_video=100, stride=STRIDE):
    options = {"sampling": "random", "clips_per_video": clips_per_video, "transform": recipe()}
    return td.datasets.VideoFolder(folder, FRAMES, stride, **options)


def _footprint():
    free, total = torch.cuda.mem_get_info()
    files = len(os.listdir("/proc/self/fd"))
    return {"host MB": resident_megabytes(), "GPU MB": (total - free) / 1e6, "files": files}


def loading(workload, name, workers=0):
    dataset = _random_clips(workload.folder(name), 1000, SETS[name].stride)
    batches = iter(loader := td.DataLoader(dataset, BATCH, True, num_workers=workers))
    consume(batches, 10)  # which starts the decoders and the helper processes
    runs = steady_runs(workload, batches)
    print(loader.explain(), loader.stats(), sep="\n", flush=True)
    return {f"{name}, torchdali" + (f", {workers} workers" if workers else ""): runs}


def soak(workload):
    batches = iter(td.DataLoader(_random_clips(workload.folder("h264")), BATCH, True))
    consume(batches, 32)
    tenth = _SOAK_CLIPS // BATCH // 10
    return {"soak": [timed(lambda: consume(batches, tenth)) | _footprint() for _ in range(10)]}


def indexing(workload, name):
    """The rate is in videos. Each run has a cache of its own, and so indexes them all."""
    paths = sorted(workload.folder(name).glob("*/*"))[:100]

    def index_all():
        with tempfile.TemporaryDirectory() as cache:
            index_store.cache_folder = lambda: Path(cache)
            td.datasets.VideoFolder(paths, FRAMES)
        return len(paths)

    return {f"indexing {name}": [timed(index_all) for _ in range(workload.runs)]}


def sliding(workload):
    """Every frame of 60 videos."""
    paths = sorted(workload.folder("h264").glob("*/*"))[:60]
    dataset = td.datasets.VideoFolder(paths, FRAMES, transform=recipe())
    packets, results = len(paths) * len(indexer.index(str(paths[0])).sizes), {}
    consume(td.DataLoader(dataset, BATCH), 16)
    for name, options in (
        ("a video a batch", {"batch_sampler": td.datasets.VideoBatchSampler(dataset)}),
        (f"batches of {BATCH}", {"batch_size": BATCH}),
    ):
        for _ in range(workload.runs):
            loader = td.DataLoader(dataset, **options)
            run = timed(lambda loader=loader: consume(loader))
            run["decodes a packet"] = loader.stats()["packets"] / packets
            results.setdefault(f"sliding, {name}", []).append(run)
    return results


def keep_large_index(workload):
    """Links to a copy a class. Their indexes are equal, so each class's is made once."""
    root = workload.folder("many")
    store = IndexStore(f"{root}/")

    def records():
        for label in range(_CLASSES):
            (root / str(label)).mkdir(parents=True)
            first = str(shutil.copyfile(workload.source, root / f"{label}/0.mp4"))
            record = packed_index(indexer.index(first))
            yield first, record
            for number in range(1, _MANY_VIDEOS // _CLASSES):
                os.link(first, path := f"{root}/{label}/{number}.mp4")
                yield path, record

    with store.locked():
        store.add(records())
    print(f"the index takes {store.file.stat().st_size / 1e6:.0f} MB")
    return {}


def first_batch(workload):
    """From a process that has imported torch and started CUDA."""
    torch.zeros(1, device="cuda")
    before, start = resident_megabytes(), time.perf_counter()
    dataset = _random_clips(workload.folder("many"), 1)
    made = time.perf_counter() - start
    assert len(dataset) == _MANY_VIDEOS
    batches = iter(td.DataLoader(dataset, BATCH, True))
    run = timed(lambda: consume(batches, 1))
    run |= {"seconds": time.perf_counter() - start, "dataset seconds": made}
    return {"first batch": [run | {"host MB": resident_megabytes("VmHWM") - before}]}
