"""A GPU that goes unused is never passed over in silence."""

import random

import pytest
import torch

import torchdali as td
from tests.helpers import assert_same, seeded
from tests.loader.datasets import Own, Streamed
from torchdali.cuda.trial_files import trial_jpeg
from torchdali.loader import options
from torchdali.native import driver

IMAGES = [td.EncodedImage(trial_jpeg("444"))]


@pytest.fixture
def without_library(monkeypatch):
    def fail(device):
        raise td.BuildError("nvcc was not found")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(options, "gpu_for", fail)


def test_without_a_library_only_the_default_device_falls_back(without_library):
    with pytest.warns(UserWarning, match="on the CPU.*nvcc was not found"):
        assert [batch.device.type for batch in td.DataLoader(IMAGES)] == ["cpu"]
    with pytest.raises(td.BuildError):
        list(td.DataLoader(IMAGES, device="cuda"))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [Own, Streamed])
def test_a_recorded_dataset_falls_back_at_its_first_image(without_library, kind, workers):
    def batches(make):
        random.seed(0)
        return seeded(make, kind(shape="views"), 3, num_workers=workers, epochs=2)

    with pytest.warns(UserWarning, match="on the CPU.*nvcc was not found"):
        assert_same(batches(td.DataLoader), batches(torch.utils.data.DataLoader))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_without_images_does_not_start_cuda(monkeypatch, workers):
    def start(*_):
        raise AssertionError("CUDA was started")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    for name in ("is_available", "current_device", "device"):
        monkeypatch.setattr(torch.cuda, name, start)
    monkeypatch.setattr(options, "gpu_for", start)
    loader = td.DataLoader(range(4), 2, num_workers=workers)
    assert [batch.tolist() for _ in range(2) for batch in loader] == [[0, 1], [2, 3]] * 2


@pytest.mark.parametrize(
    ("torch_cuda", "words"),
    [
        (None, "built without CUDA.*torch for CUDA 12"),
        ("13.0", "up to 12.4.*580 or newer"),
        ("12.4", "does not find it.*doctor"),
    ],
)
def test_a_gpu_that_this_torch_cannot_use(monkeypatch, tmp_path, torch_cuda, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    monkeypatch.setattr(driver, "cuda_version", lambda: (12, 4))
    monkeypatch.setattr(driver, "_DEVICES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    list(td.DataLoader(IMAGES))  # a warning would be an error
    (tmp_path / "nvidia3").touch()
    with pytest.warns(UserWarning, match=f"(?s)on the CPU.*{words}"):
        list(td.DataLoader(IMAGES))
    with pytest.raises(RuntimeError, match=f"(?s){words}"):
        list(td.DataLoader(IMAGES, device="cuda"))
    list(td.DataLoader(IMAGES, device="cpu"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    list(td.DataLoader(IMAGES))
