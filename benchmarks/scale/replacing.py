"""A soak in which files are replaced and a server fails, and no sample may get another's label.

Each image or video is flat, in the grey of its label. A replaced file keeps its size and its time
of modification. An epoch has each sample once, or ends in an error that says a file has changed.
"""

import io
import os
import tarfile
from collections import Counter
from functools import cache, partial

import av
import numpy as np
from PIL import Image
from torchvision import transforms as T

import torchdali as td
from benchmarks.measure import timed
from benchmarks.scale.failing_server import failing_server
from benchmarks.scale.soak import held

LEVELS = list(range(16, 240, 16))
_REPEATS = 20, 8, 20, 12  # of the levels in each shard
_VIDEO_ERROR = 6  # grey levels that its codec may be off


def _replace(path, data):
    (draft := path.with_suffix(".new")).write_bytes(data)
    os.utime(draft, ns=(0, 0))
    draft.replace(path)


def _turned(turn):
    return LEVELS[turn % len(LEVELS) :] + LEVELS[: turn % len(LEVELS)]


@cache
def _image(level):
    Image.new("RGB", (64, 64), (level,) * 3).save(file := io.BytesIO(), "JPEG", quality=100)
    return file.getvalue().ljust(1024, b"\0")


@cache
def _video(level):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.width = stream.height = 160
        for _ in range(8):
            pixels = np.full((160, 160, 3), level, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue().ljust(8192, b"\0")


def _shard(levels):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for number, level in enumerate(levels):
            for extension, data in ("jpg", _image(level)), ("cls", b"%d" % level):
                header = tarfile.TarInfo(f"{number}.{extension}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))
    return file.getvalue()


def _write_shards(folder, turn):
    for number, repeats in enumerate(_REPEATS):
        _replace(folder / f"{number}.tar", _shard(_turned(turn) * repeats))


def _write_each(paths, contents, turn):
    for path, level in zip(paths, _turned(turn), strict=True):
        _replace(path, contents(level))


def _epoch(loader, expected, meanwhile, counts, tolerance=0):
    """`meanwhile` runs after the first batch. Without it nothing changes, and nothing may fail."""
    seen = Counter()
    try:
        for step, (pixels, labels) in enumerate(loader):
            greys = pixels.flatten(1)[:, 0].cpu().long()
            counts["wrong"] += int(((greys - labels).abs() > tolerance).sum())
            seen.update(labels.tolist())
            if meanwhile and not step:
                meanwhile()
    except OSError as error:
        if not meanwhile or "has changed" not in str(error):
            raise
        counts["stopped"] += 1
    else:
        expected = Counter(expected)
        counts["astray"] += (seen - expected).total() + (expected - seen).total()
    return seen.total()


def _round(folder, url, device, turn, counts):
    """An epoch of each kind of data. In every second round the files change in mid-epoch."""
    images, videos = ([folder / f"{one}.{kind}" for one in LEVELS] for kind in ("jpg", "mp4"))
    writers = [
        partial(_write_shards, folder),
        partial(_write_each, images, _image),
        partial(_write_each, videos, _video),
    ]
    tensor, in_shards = T.PILToTensor(), LEVELS * sum(_REPEATS)
    loader = partial(td.DataLoader, device=device)

    def local():
        return loader(td.datasets.WebDataset(folder / "*.tar", tensor, shuffle=True), 32)

    def remote():
        shards, counts = f"{url}/{{0..3}}.tar", [len(LEVELS) * one for one in _REPEATS]
        return loader(td.datasets.WebDataset(shards, tensor, epoch_size=counts), 32, num_workers=2)

    def cached():
        dataset = td.datasets.ImageList(images, _turned(turn), tensor)
        return loader(dataset, 2, cache="ram", cache_bytes=1 << 24)

    def clips():
        return loader(td.datasets.VideoFolder(videos, 8, labels=_turned(turn)), 1)

    def run(make, write, expected, may_change=True, tolerance=0):
        write(turn)
        meanwhile = partial(write, turn + 5) if may_change and turn % 2 else None
        return _epoch(make(), expected, meanwhile, counts, tolerance)

    return (
        run(local, writers[0], in_shards)
        + run(remote, writers[0], in_shards)
        + run(cached, writers[1], LEVELS, may_change=False)  # a list's labels are not in its files
        + run(clips, writers[2], LEVELS, tolerance=_VIDEO_ERROR)
    )


def soak(workload, rounds, device):
    (folder := workload.root.with_name("replaced")).mkdir()
    os.environ["no_proxy"] = "127.0.0.1"
    runs, counts = [], Counter(wrong=0, astray=0, stopped=0)
    with failing_server(folder) as (url, failures):
        for turn in range(rounds):
            figures = timed(partial(_round, folder, url, device, turn, counts))
            runs.append(figures | held(device) | dict(counts, server_failures=failures.value))
            print(turn, {name: round(value, 1) for name, value in runs[-1].items()}, flush=True)
    return {"soak, replaced": runs}
