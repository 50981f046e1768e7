"""Ordering between the loader's stream and the caller's, and what stays where."""

import contextlib
import ctypes
import gc
import itertools
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1

import torchdali as td
from tests.helpers import Deferring, assert_same, eval_recipe, picture, train_recipe
from torchdali.cuda import nvdec
from torchdali.cuda.gate import Gate
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.pipeline import Pipeline
from torchdali.media.video import indexer
from torchdali.media.video.index import plan
from torchdali.native.library import open_nvjpeg

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("decoder", ["auto", "nvjpeg"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_batches_are_not_recycled_under_queued_kernels(photo_paths, own_stream, decoder):
    dataset = td.datasets.ImageList(photo_paths[:64] * 4, transform=eval_recipe())
    loader = td.DataLoader(dataset, 8, decoder=decoder)
    expected = [images.clone() for images, _ in loader]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        copies = []
        for images, _ in loader:
            if len(copies) % 16 == 0:
                torch.cuda._sleep(300_000_000)
            copies.append(images.clone())  # reads `images` long after Python has dropped it
    torch.cuda.synchronize()
    assert_same(copies, expected)


def halved_in_place(samples):
    images, labels = torch.utils.data.default_collate(samples)
    return [images.mul_(0.5), labels]


class Opening(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths, self.transform = paths, eval_recipe()

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


@pytest.fixture(params=["folder", "collate_fn", "recorded collate_fn", "videos", "GpuCollate"])
def any_loader(request, photo_paths, made):
    paths = photo_paths[:48]
    folder = td.datasets.ImageList(paths, transform=eval_recipe())
    if request.param == "videos":
        clips = td.datasets.VideoFolder([made("mpeg4.avi")], 2, transform=v1.CenterCrop(64))
        return td.DataLoader(clips, 4)
    if request.param == "recorded collate_fn":
        return td.DataLoader(Opening(paths), 4, collate_fn=halved_in_place, num_workers=1)
    if request.param == "GpuCollate":
        collate = td.GpuCollate(eval_recipe(), collate_fn=halved_in_place)
        samples = [(td.EncodedImage(path), 0) for path in paths]
        return torch.utils.data.DataLoader(samples, 4, collate_fn=collate)
    collate = halved_in_place if request.param == "collate_fn" else None
    return td.DataLoader(folder, 4, collate_fn=collate)


def test_a_stream_that_waits_for_nothing_finds_the_batch_finished(any_loader, monkeypatch):
    expected = [images.cpu() for images, _ in any_loader]
    run_images = Pipeline.run_images
    monkeypatch.setattr(
        Pipeline, "run_images", lambda *all: torch.cuda._sleep(30_000_000) or run_images(*all)
    )
    side, copies = torch.cuda.Stream(), []
    for images, _ in any_loader:
        with torch.cuda.stream(side):
            copies.append(images.cpu())
        images.fill_(7)  # so that a later batch does not find its pixels there already
        torch.cuda._sleep(30_000_000)  # the model's step
    assert_same(copies, expected)


@pytest.mark.parametrize("any_loader", ["folder", "collate_fn", "videos"], indirect=True)
def test_a_batch_that_a_prefetcher_drops_is_not_written_again(any_loader):
    expected = [images.cpu() for images, _ in any_loader]
    torch.cuda.empty_cache()
    side, copies = torch.cuda.Stream(), []
    for batch in any_loader:
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            batch[0] = batch[0].clone()
        time.sleep(0.02)  # in which the loader's threads take memory
        # So does the model, on its own stream and on the loader's.
        for stream in contextlib.nullcontext(), gpu_for(batch[0].device).activate():
            with stream:
                [torch.zeros_like(batch[0]) for _ in range(8)]
        torch.cuda.current_stream().wait_stream(side)
        copies.append(batch[0])
    assert_same([one.cpu() for one in copies], expected)


def test_a_kept_batch_never_changes(photo_paths):
    loader = td.DataLoader(td.datasets.ImageList(photo_paths, transform=train_recipe()), 8)
    kept = [(batch, [tensor.cpu().clone() for tensor in batch]) for batch in loader]
    assert len(list(loader)) == len(kept)
    for batch, copy in kept:
        assert_same(batch, copy)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("move_all", [False, True])
def test_the_loop_does_not_wait_for_the_callers_stream(photo_paths, move_all):
    dataset = td.datasets.ImageList(photo_paths[:8] * 8, transform=train_recipe())
    loader = td.DataLoader(dataset, 8, move_all=move_all)
    warm = list(loader)  # so that torch's caches hold all that the loop needs
    del warm
    torch.cuda.synchronize()
    batches = iter(loader)
    next(batches)
    torch.cuda._sleep(4_000_000_000)
    slept = torch.cuda.Event()
    slept.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len([next(batches) for _ in range(6)]) == 6
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not slept.query()
    torch.cuda.synchronize()


@pytest.mark.parametrize("workers", [0, 2])
def test_only_pixels_move(photo_paths, workers):
    dataset = Deferring(photo_paths[:4], train_recipe())
    ((images, labels),) = td.DataLoader(dataset, 4, num_workers=workers, pin_memory=bool(workers))
    assert images.is_cuda and labels.is_pinned() and labels.numpy().tolist() == [0, 1, 2, 3]
    ((_, labels),) = td.DataLoader(dataset, 4, num_workers=workers, move_all=True)
    assert labels.is_cuda and labels.tolist() == [0, 1, 2, 3]
    (moved,) = td.DataLoader(dataset, 4, batch_transform=lambda batch: [x.is_cuda for x in batch])
    assert moved == [True, True]


@pytest.mark.parametrize("workers", [0, 2])
def test_recorded_pixels_move_and_plain_tensors_do_not(photo_paths, workers):
    transform = v1.Compose([train_recipe(), v1.Lambda(lambda x: x)])
    dataset = td.datasets.ImageList(photo_paths[:2], transform=transform)
    assert next(iter(td.DataLoader(dataset, 2, num_workers=workers)))[0].is_cuda
    plain = td.DataLoader(range(4), 4, num_workers=workers, pin_memory=True)
    assert next(iter(plain)).is_pinned()


def test_a_collate_fn_runs_on_the_callers_stream(photo_paths):
    dataset = td.datasets.ImageList(photo_paths[:2], transform=train_recipe())
    loader = td.DataLoader(dataset, 2, collate_fn=lambda _: [torch.cuda.current_stream()])
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert list(loader) == [[stream]]


def test_each_epoch_looks_afresh_at_the_device(photo_paths):
    loader = td.DataLoader(td.datasets.ImageList(photo_paths[:2], transform=train_recipe()), 2)
    assert next(iter(loader))[0].device == torch.device("cuda", torch.cuda.current_device())
    loader.device = "cpu"
    assert next(iter(loader))[0].is_cpu


def test_abandoned_epochs_keep_no_memory(photo_paths):
    loader = td.DataLoader(td.datasets.ImageList(photo_paths, transform=train_recipe()), 16)
    gc.collect()
    allocated, reserved = torch.cuda.memory_allocated(), []
    for _ in range(60):
        next(iter(loader))
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert torch.cuda.memory_allocated() == allocated
    assert reserved[-1] - reserved[20] < 64 << 20


class Collecting(torch.utils.data.Dataset):
    def __getitem__(self, index):
        gc.collect()
        return gc.isenabled()


def test_a_forked_worker_survives_a_batch_in_the_parents_garbage(photo_paths):
    loader = td.DataLoader(td.datasets.ImageList(photo_paths[:2], transform=train_recipe()), 2)
    cycle = [next(iter(loader))]
    cycle.append(cycle)
    gc.collect()  # moves it to the oldest generation, where it outlives the fork
    del cycle
    theirs = torch.utils.data.DataLoader(Collecting(), None, sampler=[0], num_workers=1)
    assert list(theirs) == [True] and gc.isenabled()


def test_under_compute_sanitizer(photos):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not sanitizer:
        pytest.skip("needs compute-sanitizer")
    result = subprocess.run(
        [
            *(sanitizer, "--error-exitcode=9", "--report-api-errors=no", "--padding=256"),
            *(sys.executable, "-m", "tests.cuda.sanitizer_workload", photos),
        ],
        # Inside torch's cached blocks an overrun would go unseen.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "ERROR SUMMARY: 0 errors" in result.stdout and "finished" in result.stdout


@pytest.mark.parametrize("source", ["auto", "nvjpeg", "png", "bmp", "video"])
def test_a_graph_can_be_captured_while_the_loader_works_ahead(photo_paths, made, tmp_path, source):
    if source == "video":
        options = {"sampling": "random", "clips_per_video": 2000, "transform": v1.CenterCrop(32)}
        # Decoders are made for each codec and depth, and changed for each size.
        names = "b-frames.mp4", "two-rows-more.mp4", "hevc-10-bit.mp4"
        videos = td.datasets.VideoFolder(list(map(made, names)), 8, **options)
        loader = td.DataLoader(videos, 32, shuffle=True)
    elif source in ("png", "bmp"):
        picture(0, 300, 200).save(path := tmp_path / f"a.{source}")
        dataset = td.datasets.ImageList([path] * 2000, transform=train_recipe())
        loader = td.DataLoader(dataset, 200)
    else:
        dataset = td.datasets.ImageList(photo_paths * 100, transform=train_recipe(size=64))
        loader = td.DataLoader(dataset, 1024, decoder=source)
    one = torch.ones(1, device="cuda")
    for pixels, _ in itertools.islice(loader, 4):
        first = total = pixels[:1].float()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(3000):
                total = total * one
        graph.replay()
        assert torch.equal(total, first)


def test_no_call_leaves_a_context_on_its_thread(made):
    """With several GPUs, a context that is left current changes the thread's device."""
    gpu, driver, seen = gpu_for(torch.device("cuda", 0)), ctypes.CDLL("libcuda.so.1"), []
    video = indexer.index(made("b-frames.mp4"))
    (run,) = plan(video, np.array([3]))
    frame = torch.empty(video.format.nbytes, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()

    def note_context():
        context = ctypes.c_void_p()
        assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
        seen.append(context.value)

    def calls():
        engines = nvdec.Nvdec(gpu)
        note_context()
        engines.decode(run, frame.data_ptr(), Gate())
        note_context()
        gpu.library.nvjpeg_create_hardware(0, *(ctypes.byref(ctypes.c_int64()) for _ in range(2)))

    open_nvjpeg(gpu.library)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(calls).exception()  # a GPU may have no JPEG engines
        thread.submit(note_context).result()
    assert seen == [None] * 3
