"""A bad video follows `on_error`, and never gives a wrong frame in silence."""

import os
import shutil
from pathlib import Path

import av
import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import torchdali as td
from tests import videos
from tests.helpers import load_all, no_batch_left_behind
from tests.media.video import recordings
from torchdali.datasets import VideoFolder
from torchdali.media.video import indexer, pyav
from torchdali.media.video.index import plan

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*videos cannot be read", "ignore:.*damaged or cut short", "ignore:NVDEC fails on"
)


def cut(made, name):
    return Path(made(name)).read_bytes()[:-3000]


FAULTS = {
    "missing": (lambda path, made: None, "the file is missing"),
    "empty": (lambda path, made: path.touch(), "the file is empty"),
    "text": (lambda path, made: path.write_text("no video"), "it is damaged, or no video"),
    "pipe": (lambda path, made: os.mkfifo(path), "it is not a regular file"),
    "no header": (lambda path, made: path.write_bytes(cut(made, "b-frames.mp4")), "damaged"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_file_that_cannot_be_indexed(tmp_path, made, device, fault):
    make, cause = FAULTS[fault]
    make(bad := tmp_path / "bad.mp4", made)
    good = made("b-frames.mp4")
    dataset = VideoFolder([good, bad, good], 2, sampling="uniform", labels=[5, 6, 7])
    with pytest.raises(td.DecodeError, match=rf"bad\.mp4 \(sample 1\): .*({cause})"):
        list(td.DataLoader(dataset, 3, device=device))
    ((clips, labels),) = td.DataLoader(dataset, 3, device=device, on_error="skip")
    assert labels.tolist() == [5, 7] and videos.numbers_shown(clips[1].cpu()) == [19, 20]
    with pytest.raises(td.DecodeError, match=cause):
        td.GpuCollate(device=device)([td.EncodedClip(bad, [0])])


def test_a_file_with_sound_alone(data):
    with pytest.raises(td.DecodeError, match="it has no video stream"):
        VideoFolder([data / "videos/sample_audio_only.mp4"], on_error="raise")


def test_a_frame_that_the_video_lacks(made, device):
    with pytest.raises(td.DecodeError, match="it has 40 frames, so no frame 40"):
        td.GpuCollate(device=device)([td.EncodedClip(made("b-frames.mp4"), [3, 40])])


def test_a_file_that_changes_after_indexing(tmp_path, made, device):
    dataset = VideoFolder([shutil.copy(made("b-frames.mp4"), tmp_path / "a.mp4")], 2)
    load_all(dataset, device)
    shutil.copy(made("slices.mp4"), tmp_path / "a.mp4")
    with pytest.raises(td.DecodeError, match="has changed since it was indexed"):
        load_all(dataset, device)


def test_tags_that_are_not_utf8(tmp_path, made):
    content = Path(made("mpeg4.avi")).read_bytes()
    assert b"Lavf" in content
    (path := tmp_path / "caf\udce9 100%d?.avi").write_bytes(content.replace(b"Lavf", b"L\xe9\xff "))
    assert videos.numbers_shown(VideoFolder([path], 2)[3][0]) == [6, 7]


@pytest.mark.parametrize("name", ["b-frames.mp4", "hevc-checksums.mp4"])
def test_damage_inside_a_packet_fails_the_clips_that_depend_on_it(tmp_path, made, device, name):
    video, content = indexer.index(made(name)), bytearray(Path(made(name)).read_bytes())
    key = video.entry_packets[1]
    start = video.offsets[key] + 30
    content[start : start + 80] = b"\xff" * 80
    (tmp_path / name).write_bytes(content)
    dataset = VideoFolder([tmp_path / name], 4, labels=[0])
    with no_batch_left_behind():
        clips, loader = load_all(dataset, device, batch_size=1, on_error="skip")
    bad = [one["index"] for one in loader.stats()["bad_samples"]]
    assert {3, 4} <= set(bad) <= {2, 3, 4, 5}
    sound = VideoFolder([made(name)], 4)
    expected = [sound[index][0] for index in range(10) if index not in bad]
    assert torch.equal(torch.stack(clips), torch.stack(expected))


@hypothesis.settings(max_examples=60)
@hypothesis.example(name="b-frames.mkv", seed=130)  # which damages a tag
@hypothesis.example(name="b-frames.mkv", seed=333)  # which takes a picture's time
@hypothesis.given(
    name=st.sampled_from(["b-frames.mp4", "b-frames.mkv", "hevc-checksums.mp4", "mpeg4.avi"]),
    seed=st.integers(0, 1000),
)
def test_a_mutated_file_gives_an_error_or_its_sequential_frames(tmp_path_factory, made, name, seed):
    content, generator = np.fromfile(made(name), np.uint8), np.random.default_rng(seed)
    content[generator.integers(0, len(content), 3)] = generator.integers(0, 256, 3)
    content.tofile(path := tmp_path_factory.mktemp("mutated") / name)
    try:
        video = indexer.index(str(path))
        frames = np.setdiff1d(np.arange(0, len(video.ticks), 7), video.lost_frames)
        runs = plan(video, frames)
        planes = [np.empty((len(run.frames), video.format.nbytes), np.uint8) for run in runs]
        list(map(pyav.decode, runs, planes))
    except td.DecodeError as error:
        assert error.path == str(path) and error.cause
        return
    try:
        sequential = videos.sequential(path)
    except av.FFmpegError:
        return  # at a packet that these frames do not need
    if name != "mpeg4.avi":  # where the damage loses or reorders frames, the timestamps hold
        timed = [frame for frame in sequential if frame.pts is not None]
        by_tick = {frame.pts - sequential[0].pts: frame for frame in timed}
        sequential = {number: by_tick[video.ticks[number]] for number in frames}
    for number, own in zip(frames, (row for rows in planes for row in rows), strict=True):
        assert np.array_equal(own, videos.planes_of(sequential[number]))


@pytest.mark.parametrize(
    ("settings", "lost"),
    [
        (videos._x265("bframes=3:open-gop=0"), 9),
        ({"codec": "libsvtav1", "preset": "12"}, 1),
    ],
    ids=["hevc", "av1"],
)
def test_a_loss_that_no_header_shows_leaves_each_frame_at_its_time(tmp_path, settings, lost):
    whole, path = videos.write(tmp_path / "whole.mp4", **settings), str(tmp_path / "lossy.mp4")
    with av.open(whole) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0], True)
        for number, packet in enumerate(source.demux(video=0)):
            if packet.size and number != lost:
                packet.stream = stream
                output.mux(packet)
    video, played = indexer.index(path), {frame.pts: frame for frame in recordings.played(path)}
    assert len(played) < len(video.ticks) == 39
    for number, tick in enumerate(video.ticks.tolist()):
        (run,), planes = plan(video, np.array([number])), np.empty((1, video.format.nbytes), "u1")
        try:
            pyav.decode(run, planes)
        except td.DecodeError:
            assert number < 12
        else:
            assert np.array_equal(planes[0], videos.planes_of(played[tick]))
