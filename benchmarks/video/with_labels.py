"""What targets and sound cost. The cases take turns, so that a drifting rate hits all alike."""

import os
import shutil
from fractions import Fraction

import av
import numpy as np
import torch
from PIL import Image

import torchdali as td
from benchmarks.measure import timed
from benchmarks.video.sets import SETS
from benchmarks.video.workload import BATCH, FRAMES, STRIDE, recipe
from benchmarks.workload import WORKERS

COPIES = SETS["h264"].copies
_CLASSES, _SECONDS, _RATE = 157, 10, 30
_POOLED = f"a class, {WORKERS} workers"
_KEYED = f"a class, clips round keyframes, {WORKERS} workers"
# Each case with per-frame targets, and the case that has the same clips with one class each.
PER_FRAME = {
    "frame": "a class",
    "multihot": "a class",
    "frame, sliding": "a class, sliding",
    "multihot, sliding": "a class, sliding",
    "boxes": _KEYED,
    "masks": _POOLED,
}
_RANDOM = {"stride": STRIDE, "sampling": "random", "clips_per_video": 100}


def _clips(folder, **options):
    return td.datasets.VideoFolder(folder, FRAMES, transform=recipe(), **options)


def _consume(batches, count):
    """Every target goes to the GPU, as it does in training."""
    clips = 0
    for _, (video, target, *_) in zip(range(count), batches, strict=False):
        clips += len(video)
        for one in [one["actions"] for one in target] if isinstance(target, list) else [target]:
            one.to("cuda", non_blocking=True)
    return clips


def _in_turns(workload, loaders, count):
    results = {}
    for _ in range(workload.runs):
        for name, loader in loaders.items():
            torch.manual_seed(0)
            _consume(batches := iter(loader), 16)
            run = timed(lambda batches=batches: _consume(batches, count))
            results.setdefault(f"labels, {name}", []).append(run)
            del batches
    return results


def in_the_loop(workload):
    """Each video has 20 segments, which overlap."""
    folder, draw = workload.folder("h264"), np.random.default_rng(0)
    starts = draw.uniform(0, _SECONDS - 1, (COPIES, 20))
    rows = [
        (video, start, start + draw.uniform(0.5, 4), draw.integers(_CLASSES))
        for (video, _), start in np.ndenumerate(starts)
    ]
    segments = td.labels.segments(rows)
    cases = {"a class": {}} | {k: {"labels": segments, "target": k} for k in ("frame", "multihot")}
    random = {
        k: td.DataLoader(_clips(folder, **_RANDOM, **v), BATCH, True) for k, v in cases.items()
    }
    sliding = {f"{k}, sliding": td.DataLoader(_clips(folder, **v), BATCH) for k, v in cases.items()}
    return _in_turns(workload, random, 40) | _in_turns(workload, sliding, 160)


def in_workers(workload):
    folder, root = workload.folder("h264"), workload.root
    keyframes = [(video, second) for video in range(COPIES) for second in range(1, _SECONDS)]
    people = "{0},{1},0.{2}1,0.1,0.{2}9,0.9,{3},{2}\n"
    rows = (people.format(*key, who, act) for key in keyframes for who in (2, 5) for act in (1, 12))
    (root / "ava.csv").write_text("".join(rows))
    boxes = td.labels.ava(root / "ava.csv", offset=0)
    centred = _clips(folder, stride=STRIDE, sampling="centered", step=_RATE)
    datasets = {
        _POOLED: _clips(folder, **_RANDOM),
        "masks": _clips(folder, labels=td.labels.masks(_masks(workload)), **_RANDOM),
        "audio": _clips(_with_sound(workload), audio=16_000, **_RANDOM),
        _KEYED: torch.utils.data.Subset(
            centred, [at for at in range(len(centred)) if at % _SECONDS]
        ),
        "boxes": _clips(folder, stride=STRIDE, labels=boxes, target="boxes"),
    }
    loaders = {k: td.DataLoader(v, BATCH, True, num_workers=WORKERS) for k, v in datasets.items()}
    return _in_turns(workload, loaders, 80)


def _masks(workload):
    """Palette PNGs of five moving discs, as DAVIS has them. The videos share one set."""
    with av.open(str(workload.source)) as container:
        frames = [(frame.height, frame.width) for frame in container.decode(video=0)]
    (first := workload.folder("masks") / "0").mkdir(parents=True)
    y, x = np.indices(frames[0])
    for number in range(len(frames)):
        ids = np.zeros(frames[0], np.uint8)
        for disc in range(1, 6):
            ids[(x - 50 * disc - number / 9) ** 2 + (y - 40 * disc) ** 2 < 2500] = disc
        image = Image.fromarray(ids)
        image.putpalette(bytes(range(256)) * 3)
        image.save(first / f"{number:05}.png")
    for video in range(1, COPIES):
        os.symlink(first, first.with_name(str(video)))
    return first.parent


def _with_sound(workload):
    """The same packets of video, beside noise in stereo AAC at 44.1 kHz."""
    (folder := workload.folder("sound")).mkdir()
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (_SECONDS * _RATE, 2, 44_100 // _RATE))
    with av.open(str(workload.source)) as source, av.open(str(folder / "0.mp4"), "w") as container:
        pictures = container.add_stream_from_template(source.streams.video[0])
        track = container.add_stream("aac", 44_100, layout="stereo")
        for number, (packet, samples) in enumerate(zip(source.demux(video=0), noise, strict=False)):
            packet.stream = pictures
            frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", "stereo")
            frame.rate, frame.time_base = 44_100, Fraction(1, 44_100)
            frame.pts = number * frame.samples
            container.mux([packet, *track.encode(frame)])
        container.mux(track.encode())
    for video in range(1, COPIES):
        shutil.copyfile(folder / "0.mp4", folder / f"{video}.mp4")
    return folder
