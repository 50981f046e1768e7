"""Other ways to load the same random clips."""

import functools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import torch
from torch.utils import data
from torchvision.transforms import v2

from benchmarks.measure import steady_runs, timed
from benchmarks.video.sets import SETS
from benchmarks.video.workload import BATCH, FRAMES, SIDE, STRIDE, recipe
from benchmarks.workload import MEAN, STD, WORKERS
from torchdali.media.video import demux, indexer
from torchdali.media.video.index import plan

# A run is whole rounds of the workers, so batches are small where clips are slow. Where they are
# quick, small batches would make the thread that pins them the limit.
_BATCHES = {"xvid": 16, "vp9": 8, "av1": 4}
_SPAN = (FRAMES - 1) * STRIDE + 1


class RandomClips(data.Dataset):
    """Cropped and flipped, and still uint8, which leaves the workers and the copies least to do."""

    def __init__(self, workload, name):
        self.paths = sorted(map(str, workload.folder(name).glob("*/*")))
        self.stride, self.crop = SETS[name].stride, v2.Compose(recipe().transforms[:2])
        self.batch = _BATCHES.get(name, 2)
        self.span = (FRAMES - 1) * self.stride + 1

    def __len__(self):
        return 1 << 30

    def __getitem__(self, index):
        return self.crop(self.frames(random.choice(self.paths))), 0


class PyavClips(RandomClips):
    """Seeks to the keyframe, decodes on, and converts only the frames that are wanted."""

    def __init__(self, workload, name):
        super().__init__(workload, name)
        with av.open(self.paths[0]) as container:  # a set's videos have the same timestamps
            self.times = sorted(frame.pts for frame in container.decode(video=0))

    def frames(self, path):
        first, frames = random.randrange(len(self.times) - self.span + 1), []
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            container.seek(self.times[first], stream=stream)
            for frame in container.decode(stream):
                if frame.pts >= self.times[first + self.stride * len(frames)]:
                    frames.append(frame.reformat(format="rgb24", threads=1).to_ndarray())
                    if len(frames) == FRAMES:
                        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
        raise ValueError(f"PyAV's seek to frame {first} of {path} went too far")


def normalised(batches):
    to_floats = v2.Compose(recipe().transforms[2:])
    return ((to_floats(clips.cuda(non_blocking=True)), labels) for clips, labels in batches)


def in_torchs_loader(workload, dataset):
    torch.zeros(1, device="cuda")  # or the workers would get ahead while CUDA starts
    loader = data.DataLoader(dataset, dataset.batch, num_workers=WORKERS, pin_memory=True)
    return steady_runs(workload, normalised(iter(loader)), WORKERS)


def pyav(workload, name):
    return {f"{name}, PyAV": in_torchs_loader(workload, PyavClips(workload, name))}


def dali(workload, name):
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=BATCH, num_threads=4, device_id=0, seed=0)
    def pipeline():
        clips, labels = fn.readers.video(
            device="gpu",
            file_root=str(workload.folder(name)),
            sequence_length=FRAMES,
            stride=SETS[name].stride,
            step=1,
            random_shuffle=True,
            initial_fill=BATCH,
            skip_vfr_check=True,  # which takes WebM's rounded timestamps for a varying rate
        )
        clips = fn.crop_mirror_normalize(
            fn.random_resized_crop(clips, size=[SIDE, SIDE]),
            dtype=types.FLOAT,
            output_layout="FCHW",
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
        )
        return clips, labels

    source = DALIGenericIterator(pipeline(), ["clips", "labels"])
    batches = ((batch["clips"], batch["labels"]) for (batch,) in source)
    return {f"{name}, DALI": steady_runs(workload, batches)}


def python_feeding(workload, threads):
    """Decoding alone, with Python giving PyNvVideoCodec the packets that our plan chooses."""
    import PyNvVideoCodec as nvc

    video, local = indexer.index(str(workload.source)), threading.local()
    torch.zeros(1, device="cuda")

    def feed(unit):
        packet = nvc.PacketData()
        packet.bsl_data, packet.bsl = np.frombuffer(unit, np.uint8).ctypes.data, len(unit)
        local.decoder.Decode(packet)

    @functools.cache
    def packets(first):
        found = []
        for run in plan(video, np.arange(first, first + _SPAN, STRIDE)):
            for stretch in run.stretches:
                stored, starts = demux.read(video, stretch)
                spans = zip(starts, starts + video.sizes[stretch.packets], strict=True)
                units = [_with_start_codes(stored[start:end]) for start, end in spans]
                found += [video.parameter_sets + units[0], *units[1:], b""]
        return found

    def decode(first):
        if not hasattr(local, "decoder"):
            local.decoder = nvc.CreateDecoder(codec=nvc.cudaVideoCodec.H264, usedevicememory=True)
        for unit in packets(first):
            feed(unit)
        return 1

    firsts = range(len(video.ticks) - _SPAN + 1)
    with ThreadPoolExecutor(threads) as pool:
        sum(pool.map(decode, firsts))
        runs = [timed(lambda: sum(pool.map(decode, firsts))) for _ in range(workload.runs)]
    return {f"decoding alone, PyNvVideoCodec on {threads} threads": runs}


def _with_start_codes(packet):
    units, at = [], 0
    while at < len(packet):
        start, at = at + 4, at + 4 + int.from_bytes(packet[at : at + 4], "big")
        units.append(b"\0\0\1" + packet[start:at])
    return b"".join(units)
