"""What NVDEC is fed, and what becomes of its answers."""

import ctypes
import dataclasses
import os
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch

import torchdali as td
from tests import videos
from tests.cuda.test_video_processes import sequential_rgb
from torchdali.cuda import nvdec
from torchdali.cuda.gate import Gate
from torchdali.media.video import indexer
from torchdali.media.video.index import CLEAN_START, RECOVERY_POINT, plan
from torchdali.native.abi import STRUCTS, memory_at

OPEN_GOPS = {
    "pyramid.mp4": "bframes=4",
    "pyramid.ts": "bframes=7:ref=5",
    "strict.mkv": "bframes=4:b-pyramid=strict",
    "plain.mp4": "bframes=4:b-pyramid=none:ref=1",
}


def engines_with(decode, count=1):
    """The real `Nvdec`, on a library that calls `decode` with the `TdRun` and `TdPacket`s."""

    def table(address, name, length=1):
        return np.frombuffer(memory_at(address, length * STRUCTS[name].itemsize), STRUCTS[name])

    def limits(device, codec, depth, address):
        table(address, "TdLimits")[0] = count, 48, 16, 4096, 4096, 4096**2

    library = SimpleNamespace(
        nvdec_limits=limits,
        nvdec_create=lambda *_: None,
        nvdec_decode=lambda _, run, packets, length: decode(
            table(run, "TdRun")[0], table(packets, "TdPacket", length)
        ),
    )
    return nvdec.Nvdec(SimpleNamespace(library=library, device=torch.device("cuda", 0)))


@pytest.fixture(scope="module", params=OPEN_GOPS)
def open_gop(request, tmp_path_factory):
    options = {"x264-params": f"scenecut=0:b-adapt=0:open-gop=1:{OPEN_GOPS[request.param]}"}
    path = tmp_path_factory.mktemp("open") / request.param
    return videos.write(path, ticks=range(80), g="14", **options)


def test_a_fresh_decoder_makes_exact_frames_of_what_is_fed(open_gop):
    """It gives a picture for each packet but those that are said to lack their past."""
    frames, video, lacking = videos.sequential(open_gop), indexer.index(open_gop), []

    def decode(run, packets):
        decoder, made = av.CodecContext.create("h264", "r"), []
        stream = ctypes.string_at(int(run["parameter_sets"]), int(run["parameter_sets_size"]))
        for number, packet in enumerate(packets):
            data = ctypes.string_at(int(packet["data"]), int(packet["size"]))
            while run["length_bytes"] and data:
                end = 4 + int.from_bytes(data[:4], "big")
                stream, data = stream + b"\0\0\1" + data[4:end], data[end:]
            fed, stream = av.Packet(stream + data), b""
            fed.pts = number
            made += decoder.decode(fed)
        pictures = {frame.pts: frame for frame in made + decoder.decode(None)}
        assert sorted(pictures) == np.flatnonzero(packets["lacks_past"] == 0).tolist()
        for number, picture in pictures.items():
            theirs = frames[packets["frame"][number]]
            assert np.array_equal(videos.planes_of(picture), videos.planes_of(theirs))
        lacking.append(packets["lacks_past"].sum())

    engines = engines_with(decode)
    assert np.count_nonzero(video.flags[video.entry_packets] & CLEAN_START) == 1
    for first in range(0, 70, 3):
        (run,) = plan(video, np.arange(first, first + 10))
        assert engines.takes(run)
        engines.decode(run, 1 << 20, Gate())
    assert len(lacking) == 24 and any(lacking) == ("plain" not in open_gop)


def test_clips_of_open_gops_are_nvdecs_and_exact(open_gop, kernel_device):
    collate = td.GpuCollate(device=kernel_device, decoder="nvdec")
    for first in range(11, 70, 7):
        numbers = list(range(first, first + 9))
        (clip,) = collate([td.EncodedClip(open_gop, numbers)])
        assert torch.equal(clip.cpu(), sequential_rgb(open_gop, numbers))
    assert collate.stats()["decoded"]["nvdec"] == 9


def test_damage_after_a_recovery_point_is_left_for_pyav_to_judge(made):
    def decode(run, packets):
        raise ValueError("NVDEC finds a damaged picture in it")

    engines, video = engines_with(decode), indexer.index(made("open-gop.mp4"))
    for frame, kind in (3, td.DecodeError), (15, RuntimeError):
        with pytest.raises(kind, match="finds a damaged picture"):
            engines.decode(*plan(video, np.array([frame])), 1 << 20, Gate())


def test_other_keyframes_are_left_to_pyav(made):
    engines, video = engines_with(None), indexer.index(made("open-gop.mp4"))
    changing = dataclasses.replace(video, flags=video.flags & ~CLEAN_START)
    unpromised = dataclasses.replace(video, flags=video.flags & ~RECOVERY_POINT)
    for one, is_taken in (video, True), (changing, False), (unpromised, False):
        (run,) = plan(one, np.array([39]))
        assert run.stretches[0].entry and engines.takes(run) == is_taken


@pytest.mark.parametrize("name", ["b-frames.mp4", "b-frames.ts"])
@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (lambda path, data: None, "is missing"),
        (lambda path, data: path.write_bytes(data[:-999]), "has changed"),
        (lambda path, data: path.write_bytes(data[::-1]), "has changed"),
        (lambda path, data: path.mkdir(), "not a regular file"),
        (lambda path, data: os.mkfifo(path), "not a regular file"),
    ],
)
def test_nothing_is_fed_of_a_file_that_has_been_replaced(made, tmp_path, name, replace, cause):
    (path := tmp_path / name).write_bytes(data := Path(made(name)).read_bytes())
    (run,) = plan(indexer.index(str(path)), np.array([3]))
    path.rename(tmp_path / "old")
    replace(path, data)
    with pytest.raises(td.DecodeError, match=cause):
        engines_with(None).decode(run, 1 << 20, Gate())
