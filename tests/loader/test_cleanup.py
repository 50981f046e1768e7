"""An epoch that an error or a `break` ends leaves no worker and no open file behind."""

import contextlib
import gc
import multiprocessing
import os
import shutil

import pytest
import torch

import torchdali as td
from torchdali.media.video import index_store


class Failing(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 1:
            raise OSError("it has changed")
        return index


@pytest.fixture(autouse=True)
def _no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("in_cycle", [False, True])
def test_workers_end_by_themselves_after_one_has_raised(monkeypatch, in_cycle):
    others = set(multiprocessing.active_children())
    held = [iter(td.DataLoader(Failing(), num_workers=1, device="cpu"))]
    next(held[0])
    (worker,) = set(multiprocessing.active_children()) - others
    forced, terminate = [], worker.terminate
    monkeypatch.setattr(worker, "terminate", lambda: forced.append(terminate()))
    with contextlib.suppress(OSError):
        next(held[0])
    held += [held] * in_cycle
    del held
    if in_cycle:
        gc.collect()
    assert worker.exitcode == 0 and not forced


def open_files(folder):
    links = (os.path.realpath(f"/proc/self/fd/{one}") for one in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(folder))]


def test_neither_videos_nor_replaced_indexes_stay_open(tmp_path, made, monkeypatch):
    monkeypatch.setattr(index_store, "cache_folder", lambda: tmp_path)
    path = shutil.copy(made("b-frames.mp4"), tmp_path / "a.mp4")
    for turn in range(3):
        os.utime(path, (turn, turn))
        next(iter(td.DataLoader(td.datasets.VideoFolder([path], 2, labels=[0]), device="cpu")))
        assert [os.path.splitext(one)[1] for one in open_files(tmp_path)] == [".sqlite"]
