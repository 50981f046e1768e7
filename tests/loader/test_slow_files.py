"""A file that is slow to decode holds up its own batch, and not the cores."""

import threading
from concurrent import futures

import pytest
import torch
from PIL import Image
from torchvision import transforms as T

import torchdali as td
from tests.helpers import Deferring, assert_same, picture
from torchdali.cuda import executor, process_pool
from torchdali.loader import options
from torchdali.loader.prefetch import Prefetcher
from torchdali.media.image import pixels

CROP = T.Compose([T.CenterCrop(8), T.PILToTensor()])
CORES, USUAL, BATCHES = 6, 4, 24


@pytest.fixture
def paths(tmp_path):
    """Each batch of two has a file for the GPU, and one for Pillow."""
    picture(0).save(fast := tmp_path / "fast.jpg")
    picture(1).save(slow := tmp_path / "slow.bmp")
    return [fast, slow] * BATCHES


@pytest.fixture
def under_way(monkeypatch):
    """How many batches are under way at each wait. Pillow finishes files only during those."""
    counts, load, error_of = [], pixels.load, Prefetcher._error_of
    finished = threading.Semaphore(0)

    def waiting(prefetcher, future):
        counts.append(len(prefetcher._queue))
        while futures.wait([future], 0.002).not_done:
            if not finished._value:
                finished.release()
            futures.wait([future], 0.02)
        return error_of(prefetcher, future)

    monkeypatch.setattr(executor, "own_cores", lambda ranks: CORES)
    monkeypatch.setattr(process_pool, "_FILES_WORTH_PROCESSES", 10**9)
    monkeypatch.setattr(Prefetcher, "_error_of", waiting)
    monkeypatch.setattr(pixels, "load", lambda *a: (finished.acquire(timeout=20), load(*a)))
    return counts


def epoch(dataset, device, **settings):
    loader = td.DataLoader(dataset, 2, device=device, **settings)
    return torch.cat([images.cpu() for images, _ in loader])


def epoch_of_files(paths, device):
    """With a timeout, batches are not joined."""
    return epoch(td.datasets.ImageList(paths, transform=CROP), device, num_workers=1, timeout=100)


def test_more_batches_are_begun_up_to_one_for_each_core(paths, kernel_device, under_way):
    theirs = torch.stack([CROP(Image.open(path).convert("RGB")) for path in paths])
    assert_same(epoch_of_files(paths, kernel_device), theirs)
    assert max(under_way) == USUAL + CORES


def test_they_keep_to_a_share_of_the_gpus_memory(paths, kernel_device, under_way, monkeypatch):
    gpu = options.options_of(td.DataLoader([], device=kernel_device)).gpu
    width, height = picture(1).size
    a_batch = 2 * 3 * 8 * 8 + len(gpu.scratch(4 * width * height))
    monkeypatch.setattr(gpu, "memory", 32 * 2 * a_batch)
    epoch_of_files(paths, kernel_device)
    assert max(under_way) == USUAL + 2


def test_not_for_files_that_the_gpu_decodes(paths, kernel_device, under_way):
    epoch_of_files(paths[:1] * len(paths), kernel_device)
    assert max(under_way) == USUAL


@pytest.mark.parametrize("witness", [None, "sampler", "dataset", "persistent worker"])
def test_not_where_the_script_could_tell(paths, kernel_device, under_way, witness):
    """After a `break`, their generators would be in a state that depends on timing."""
    order = range(len(paths))
    epoch(
        Deferring(paths, CROP),
        kernel_device,
        sampler=(index for index in order) if witness == "sampler" else order,
        num_workers=int(witness != "dataset"),
        persistent_workers=witness == "persistent worker",
    )
    # That sampler is asked for no more than the two tasks of one worker.
    assert max(under_way) == {None: USUAL + CORES, "sampler": 2}.get(witness, USUAL)
