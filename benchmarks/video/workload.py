"""The sets of videos and the recipe that the video cases share."""

import functools
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import torch
from torchvision.transforms import v2

from benchmarks.workload import MEAN, STD

BATCH, FRAMES, STRIDE, SIDE, COPIES = 16, 16, 4, 224, 600
# (width, height, frames from keyframe to keyframe), from 320x240 to 1016x588.
_RESOLUTIONS = [(320 + 24 * step, 240 + 12 * step, 60) for step in range(30)]
SETS = {"long GOP": [], "720p": [(1280, 720, 30)], "30 sizes": _RESOLUTIONS}


@dataclass
class VideoWorkload:
    root: Path
    source: Path
    runs: int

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


def _transcode(source, folder, settings):
    width, height, gop = settings
    target = folder / f"{width}x{height}.mp4"
    options = {
        "preset": "veryfast",
        "crf": "23",
        "g": str(gop),
        "sc_threshold": "0",
        "threads": "2",
    }
    with av.open(str(source)) as original, av.open(str(target), "w") as container:
        stream = container.add_stream("libx264", 30, options)
        stream.codec_context.width, stream.codec_context.height = width, height
        for number, frame in enumerate(original.decode(video=0)):
            frame = frame.reformat(width, height, "yuv420p", threads=1)
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return target


def make_sets(workload):
    """Each is one class folder of physical copies."""
    transcode = functools.partial(_transcode, workload.source, workload.root)
    with ProcessPoolExecutor() as pool:
        made = {name: pool.map(transcode, settings) for name, settings in SETS.items()}
        for name, transcoded in made.items():
            folder, originals = workload.folder(name) / "class", [*transcoded] or [workload.source]
            folder.mkdir(parents=True)
            for number in range(COPIES):
                shutil.copyfile(originals[number % len(originals)], folder / f"{number}.mp4")
    os.sync()
