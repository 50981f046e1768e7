"""Going through a video in order decodes each packet once, and gives the same frames."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import torchdali as td
from tests import videos
from tests.helpers import load_all
from torchdali.cuda import read_ahead
from torchdali.datasets import VideoFolder
from torchdali.media.video import indexer, pyav, readers
from torchdali.media.video.index import plan

NAMES = ["b-frames.mp4", "b-frames.ts", "open-gop.mp4", "hevc-open-gop.mp4", "mpeg4.avi"]


@pytest.fixture
def fed(monkeypatch):
    """The number of each packet that any of PyAV's decoders gets from now on."""
    numbers, tagged_frames = [], pyav.tagged_frames

    def counting(decoder, packets, on_failure):
        return tagged_frames(
            decoder, (numbers.append(one[0]) or one for one in packets), on_failure
        )

    readers.close_all()
    monkeypatch.setattr(pyav, "tagged_frames", counting)
    return numbers


def open_files():
    return [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("length", "stride", "step"), [(1, 1, 1), (8, 1, 3), (4, 3, 1), (2, 2, 4)])
def test_each_packet_is_decoded_once_on_the_cpu(made, fed, name, length, stride, step):
    dataset = VideoFolder([made(name)], length, stride, step, info=True)
    fed.clear()
    for clips, _, info in td.DataLoader(dataset, 1, device="cpu"):
        assert videos.numbers_shown(clips[0]) == info["frame_index"][0].tolist()
    assert fed == list(range(len(fed))) and len(fed) >= 38


@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_batches_under_way_share_a_decoder(tmp_path, kernel_device, fed, batch_size, monkeypatch):
    monkeypatch.setattr(read_ahead, "_MOST_FRAMES", 64)  # too few for a group of pictures
    path = videos.write(
        tmp_path / "a.mp4", size=(64, 48), ticks=range(240), g="120", sc_threshold="0"
    )
    options = {"batch_size": batch_size, "decoder": "cpu"}
    clips, loader = load_all(VideoFolder([path], 1), kernel_device, **options)
    assert videos.numbers_shown(torch.cat(clips)) == list(range(240))
    # Threads may start a group's first batches in any order.
    assert 240 <= loader.stats()["packets"] == len(fed) <= 600


def test_random_clips_skip_packets_and_leave_nothing_open(made, fed, tmp_path):
    path = shutil.copy(made("b-frames.mp4"), tmp_path)
    td.EncodedClip(path, [4, 25]).decode()
    assert len(fed) == 6 and path not in open_files()


def test_few_files_stay_open_and_none_after_an_epoch(made, fed, tmp_path):
    paths = [shutil.copy(made("b-frames.ts"), str(tmp_path / f"{n}.ts")) for n in range(7)]
    dataset = VideoFolder(paths, 2, step=100)
    list(dataset)
    assert {*paths} & {*open_files()} == {*paths[-4:]}
    load_all(dataset, "cpu")
    assert not {*paths} & {*open_files()}


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    name=st.sampled_from(NAMES),
    requests=st.lists(st.lists(st.integers(0, 39), min_size=1, max_size=5), max_size=12),
    ascend=st.booleans(),
    kept=st.integers(0, 40),
    ahead=st.sampled_from([1, 2048]),
    threads=st.sampled_from([1, 3]),
)
def test_any_requests_get_the_sequential_frames(made, name, requests, ascend, kept, ahead, threads):
    video, frames = indexer.index(made(name)), videos.sequential(made(name))

    def check(request):
        for run in plan(video, np.unique(request)):
            planes = np.empty((len(run.frames), video.format.nbytes), np.uint8)
            readers.decode(run, planes, threads)
            assert np.array_equal(planes, [videos.planes_of(frames[at]) for at in run.frames])

    readers.close_all()
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(threads) as pool:
        patch.setattr(readers, "_MAX_BYTES", kept * video.format.nbytes)
        patch.setattr(readers, "_AHEAD", ahead)
        list(pool.map(check, [[0], *(sorted(requests, key=min) if ascend else requests)]))


def test_forked_workers_do_not_share_a_reader(tmp_path, fed):
    path = videos.write(tmp_path / "a.avi", "mpeg4", ticks=range(120), g="200", b="8M")
    dataset = VideoFolder([path], 1)
    dataset[0]
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=2, multiprocessing_context="fork")
    assert videos.numbers_shown(torch.cat([one for one, _ in loader])[:, 0]) == list(range(120))
    assert videos.numbers_shown(dataset[119][0]) == [119]


def test_a_kept_frame_is_not_given_once_its_file_has_changed(made, fed, tmp_path):
    dataset = VideoFolder([path := shutil.copy(made("b-frames.mp4"), tmp_path)], 2)
    dataset[0]
    shutil.copy(made("slices.mp4"), path)
    with pytest.raises(td.DecodeError, match="has changed since it was indexed"):
        dataset[0]


def test_an_open_reader_is_dropped_in_silence_after_its_file_has_gone(made, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (ignored := []).append)
    path = shutil.copy(made("b-frames.ts"), tmp_path)
    assert videos.numbers_shown(td.Video(path)[:3]) == [0, 1, 2]
    assert path in open_files()
    os.remove(path)
    readers.close_all()
    assert not ignored and not any(name.startswith(path) for name in open_files())
