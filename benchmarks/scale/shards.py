"""The workload's files as WebDataset shards, against the folder and DALI's reader."""

import os
import random
import tarfile
from functools import partial
from pathlib import Path

from torchvision.datasets import ImageFolder

import torchdali as td
from benchmarks import dali
from benchmarks.images.loaders import ours
from benchmarks.measure import consume, timed
from benchmarks.workload import BATCH, recipe

SAMPLES_A_SHARD = 5000


def _folder(workload):
    return workload.root.with_name(f"{workload.root.name}-shards")


def _shards(workload):
    return sorted(map(str, _folder(workload).glob("*.tar")))


def prepare(workload):
    """Writes the shards beside the folder, with DALI's index files and ours."""
    samples = ImageFolder(workload.root).samples
    random.Random(0).shuffle(samples)
    _folder(workload).mkdir(exist_ok=True)
    for start in range(0, len(samples), SAMPLES_A_SHARD):
        _write(_folder(workload) / f"{start:08}.tar", samples[start : start + SAMPLES_A_SHARD])
    os.sync()  # or the write-back would count as some loader's CPU time
    td.datasets.WebDataset(_shards(workload))


def _write(shard, samples):
    """Labels are of one length, so that DALI can stack them as bytes."""
    lines = [f"v1.2 {len(samples)}"]  # the format of DALI's wds2idx
    with open(shard, "wb") as file:
        for number, (path, label) in enumerate(samples):
            fields = []
            for extension, data in ("cls", b"%04d" % label), ("jpg", Path(path).read_bytes()):
                header = tarfile.TarInfo(f"{number:06}.{extension}")
                header.size = len(data)
                file.write(header.tobuf(tarfile.USTAR_FORMAT))
                fields += extension, file.tell(), len(data), header.name
                file.write(data + bytes(-len(data) % tarfile.BLOCKSIZE))
            lines.append(" ".join(map(str, fields)))
        file.write(bytes(2 * tarfile.BLOCKSIZE))
    Path(f"{shard}.idx").write_text("\n".join(lines) + "\n")


def taking_turns(workload):
    """Whole epochs, start-up included. The host's speed drifts, so the loaders alternate."""
    dataset = td.datasets.WebDataset(_shards(workload), recipe(), shuffle=True)
    loaders = {
        "folder": ours(ImageFolder(workload.root, recipe())),
        "WebDataset": td.DataLoader(dataset, BATCH, num_workers=8, pin_memory=True),
        "WebDataset, indexed": ours(dataset.indexed()),
    }
    for loader in loaders.values():
        consume(loader, 8)
    results = {name: [] for name in loaders}
    for _ in range(workload.runs):
        for name, loader in loaders.items():
            results[name].append(timed(partial(consume, loader)))
    for name, loader in loaders.items():
        print(name, loader.stats())
    return results


def dali_reader(workload, setting):
    """`setting` is one of `dali.SETTINGS`. Its labels stay text, which spares it work."""
    shards = _shards(workload)

    def reader(fn):
        return fn.readers.webdataset(
            paths=shards,
            index_paths=[f"{shard}.idx" for shard in shards],
            ext=["jpg", "cls"],
            missing_component_behavior="error",
            random_shuffle=True,
        )

    return dali.loading(workload, setting, reader)
