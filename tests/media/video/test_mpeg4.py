"""Clips of MPEG-4 skip the B-frames that they do not need, and keep their exact frames."""

import dataclasses
import functools

import av
import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import torchdali as td
from tests import videos
from tests.media.video.test_exactness import assert_sequential
from torchdali.media.video import indexer, mpeg4, pyav
from torchdali.media.video.index import UNREFERENCED

PACKED = ["mmaction_test.avi", "hmdb51_golf.avi", "hmdb51_shoot_bow.avi"]
index = functools.cache(indexer.index)


def skippable_frames(video):
    return np.flatnonzero(video.flags[video.frame_packets] & UNREFERENCED).tolist()


def b_frames(path):
    kinds = [frame.pict_type for frame in videos.sequential(path)]
    return [number for number, kind in enumerate(kinds) if kind == av.video.frame.PictureType.B]


@pytest.mark.parametrize("name", PACKED)
def test_every_packed_b_frame_can_be_skipped(data, name):
    video = index(path := str(data / "videos" / name))
    assert skippable_frames(video) == b_frames(path) != []


def test_a_clip_takes_only_its_own_b_frames(data):
    video = index(str(data / "videos/mmaction_test.avi"))
    # The 34 I- and P-frames up to frame 99, and the B-frames 91 and 95.
    assert assert_sequential(video, [91, 95, 99]) == 36


def test_a_video_for_one_clip_is_decoded_once(data, monkeypatch):
    monkeypatch.delattr(indexer, "_reproduces")
    assert len(td.Video((data / "videos/mmaction_test.avi").read_bytes())) == 164


@hypothesis.settings(max_examples=40)
@hypothesis.given(st.sampled_from(PACKED), st.lists(st.integers(0, 80), min_size=1, max_size=12))
def test_any_frames_of_a_packed_file(data, name, frames):
    assert_sequential(index(str(data / "videos" / name)), frames)


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv"])
@pytest.mark.parametrize("flags", ["+qpel+mv4", "+aic"])
def test_b_frames_in_packets_of_their_own(tmp_path, name, flags):
    ticks = [*range(9), *range(11, 42)]
    path = videos.write(tmp_path / name, "mpeg4", ticks=ticks, bf="3", flags=flags, b="1M")
    video = indexer.index(path)
    assert skippable_frames(video) == b_frames(path) != []
    for number in range(37):
        assert_sequential(video, [number, number + 3])


def test_interlaced_b_frames_are_not_skipped(tmp_path):
    path = videos.write(tmp_path / "a.avi", "mpeg4", bf="2", flags="+ildct+ilme")
    assert b_frames(path) and skippable_frames(indexer.index(path)) == []


def test_a_b_frame_with_a_header_is_not_skipped(tmp_path, made):
    with av.open(made("mpeg4.avi")) as source, av.open(path := f"{tmp_path}/a.avi", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(list(source.demux(video=0))[:-1]):
            copy = pyav.packet_of(b"\0\0\1\xb2a note" * (number == 2) + bytes(packet))
            copy.stream, copy.time_base, copy.dts = stream, packet.time_base, packet.dts
            copy.pts, copy.is_keyframe = packet.dts, packet.is_keyframe
            target.mux(copy)
    first, *others = b_frames(path)
    assert first == 1 and skippable_frames(indexer.index(path)) == others


@pytest.mark.parametrize("fault", ["a needed picture is marked", "two B-frames are swapped"])
def test_marks_that_give_other_frames_are_not_used(data, monkeypatch, fault):
    def wrongly(video, rightly=mpeg4.with_skippable_b_frames):
        marked = rightly(video)
        if fault == "a needed picture is marked":
            marked.flags[4] |= UNREFERENCED
            return marked
        order = np.r_[0, 1, 3, 2, 4 : len(video.sizes)]
        return dataclasses.replace(marked, offsets=marked.offsets[order], sizes=marked.sizes[order])

    monkeypatch.setattr(mpeg4, "with_skippable_b_frames", wrongly)
    video = indexer.index(str(data / "videos/mmaction_test.avi"))
    assert skippable_frames(video) == []
    assert_sequential(video, [1, 2, 30])
