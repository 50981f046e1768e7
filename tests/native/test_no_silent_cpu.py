"""The import does nothing slow, and a GPU that goes unused is never passed over in silence."""

import subprocess
import sys

import pytest
import torch

import torchdali as td
from torchdali.cuda.decoders import example
from torchdali.loader import options
from torchdali.native import driver

IMAGES = [td.EncodedImage(example("444"))]
IMPORT = """
import gc, sys
{first}
started = []
sys.addaudithook(lambda event, what: event == "subprocess.Popen" and started.append(what))
import torchdali
assert ("torch" in sys.modules) == {has_torch} and gc.isenabled()
assert set(torchdali.__all__) <= set(dir(torchdali)) and not hasattr(torchdali, "nothing")
found = {{name: getattr(torchdali, name) for name in sorted(torchdali.__all__, reverse=True)}}
assert all(value.__name__.endswith(name) for name, value in found.items())
import torch
assert not torch.cuda.is_initialized() and "libtorchdali" not in open("/proc/self/maps").read()
assert torch.ops.torchdali.crop_resize_normalize
assert not [command for command in started if "nvcc" in str(command)]
"""


@pytest.mark.parametrize("first", ["", "import torch, torchvision"])
def test_the_import_builds_nothing_and_leaves_cuda_alone(first, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = IMPORT.format(first=first, has_torch=bool(first))
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not (tmp_path / "torchdali").exists()


def test_without_a_library_only_the_default_device_falls_back(monkeypatch):
    def fail(device):
        raise td.BuildError("nvcc was not found")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(options, "gpu_for", fail)
    with pytest.warns(UserWarning, match="on the CPU.*nvcc was not found"):
        assert [batch.device.type for batch in td.DataLoader(IMAGES)] == ["cpu"]
    with pytest.raises(td.BuildError):
        list(td.DataLoader(IMAGES, device="cuda"))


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
