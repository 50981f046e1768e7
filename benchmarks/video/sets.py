"""The sets of videos, with the codecs of real data sets. Each has many copies of a few files."""

import itertools
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from typing import NamedTuple

import av


class VideoSet(NamedTuple):
    title: str
    stride: int
    copies: int
    suffix: str = ".mp4"
    encoder: str = ""  # none for the source itself
    sizes: tuple = ((0, 0),)
    options: str = ""
    frames: int | None = None
    real: str = ""  # a file to take instead, if it lies in the source's folder


_X264 = "preset=veryfast crf=23 sc_threshold=0 threads=2"
_THIRTY = tuple((320 + 24 * step, 240 + 12 * step) for step in range(30))
SETS = {
    "h264": VideoSet("H.264, 340x256", 4, 600),
    "xvid": VideoSet(
        "XviD AVI", 4, 600, ".avi", "mpeg4", ((320, 240),), "g=300 b=500k", 164, "mmaction_test.avi"
    ),
    "vp9": VideoSet(
        "VP9, 426x240", 2, 600, ".webm", "libvpx-vp9", ((426, 240),), "cpu-used=5 crf=32 b=0", 48
    ),
    # As LeRobot writes it.
    "av1": VideoSet("AV1, 640x480", 1, 200, ".mp4", "libsvtav1", ((640, 480),), "g=2 crf=30"),
    "open-gop": VideoSet(
        "H.264 with open GOPs, 720p",
        4,
        200,
        ".mp4",
        "libx264",
        ((1280, 720),),
        "preset=veryfast x264-params=keyint=30:open-gop=1",
    ),
    "hevc": VideoSet(
        "HEVC, 1080p",
        4,
        200,
        ".mp4",
        "libx265",
        ((1920, 1080),),
        "preset=ultrafast x265-params=keyint=30:log-level=none",
    ),
    "720p": VideoSet("H.264, 720p", 4, 600, ".mp4", "libx264", ((1280, 720),), f"{_X264} g=30"),
    "30-sizes": VideoSet("H.264 in 30 sizes", 4, 600, ".mp4", "libx264", _THIRTY, f"{_X264} g=60"),
}


def _encode(source, target, encoder, size, options, frames=None):
    """The source's first frames at that size and 30 a second."""
    os.environ.setdefault("SVT_LOG", "1")  # errors alone
    with av.open(str(source)) as original, av.open(str(target), "w") as container:
        stream = container.add_stream(encoder, 30, options)
        stream.codec_context.width, stream.codec_context.height = size
        for number, frame in enumerate(itertools.islice(original.decode(video=0), frames)):
            frame = frame.reformat(*size, "yuv420p", threads=1)
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return target


def _original(name, size, source, folder):
    one = SETS[name]
    if not one.encoder:
        return source
    if one.real and (real := source.parent / one.real).exists():
        return real
    if not (target := folder / f"{name}-{size[0]}x{size[1]}{one.suffix}").exists():
        options = dict(option.split("=", 1) for option in one.options.split())
        draft = target.with_stem("draft-" + target.stem)
        _encode(source, draft, one.encoder, size, options, one.frames).rename(target)
    return target


def make_sets(workload, names, encoded):
    """`encoded` is the folder of the encoded files. Those that it has already are used again."""
    encoded.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        made = {
            name: [
                pool.submit(_original, name, size, workload.source, encoded)
                for size in SETS[name].sizes
            ]
            for name in names
        }
        for name, originals in made.items():
            (folder := workload.folder(name) / "class").mkdir(parents=True)
            for number, original in zip(range(SETS[name].copies), itertools.cycle(originals)):
                shutil.copyfile(original.result(), folder / f"{number}{original.result().suffix}")
    os.sync()  # or the write-back would count as some loader's CPU time
