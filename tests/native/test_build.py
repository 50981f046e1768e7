import subprocess

import numpy as np
import pytest
import torch

import torchdali as td
from torchdali.loader import options
from torchdali.native import build
from torchdali.native.abi import CSRC, STRUCTS


def test_python_and_c_agree_on_every_struct(host_gpu):
    lines = ['#include "torchdali.h"']
    for name, dtype in STRUCTS.items():
        lines.append(f"static_assert(sizeof({name}) == {dtype.itemsize});")
        for field, (_, offset) in (dtype.fields or {}).items():
            lines.append(f"static_assert(offsetof({name}, {field}) == {offset});")
    assert STRUCTS["TdItem"]["source"]["plane"] == np.dtype(("i8", 3))
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{CSRC}", "-xc++", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Installs a shell script as nvcc, at a path with a space and a dollar in it."""
    nvcc = tmp_path / "cuda $home/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    monkeypatch.setenv("CUDA_HOME", str(nvcc.parents[1]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))

    def install(script):
        nvcc.write_text(f"#!/bin/sh\n{script}\n")
        nvcc.chmod(0o755)

    return install


def test_a_failed_build_names_its_cause_and_a_good_one_is_kept(toolkit):
    toolkit("echo 'nvcc fatal : Unsupported gpu architecture'; exit 1")
    with pytest.raises(td.BuildError, match=r"(?s)Unsupported gpu architecture.*sm_90.*\.log"):
        build.cached_library(90)
    toolkit('while [ "$1" != -o ]; do shift; done; touch "$2"')
    library = build.cached_library(90)
    toolkit("exit 1")
    assert build.cached_library(90) == library and library.exists()
    with pytest.raises(td.BuildError):
        build.cached_library(80)


def test_without_a_library_only_the_default_device_falls_back(monkeypatch):
    def fail(device):
        raise td.BuildError("nvcc was not found")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(options, "gpu_for", fail)
    with pytest.warns(UserWarning, match="on the CPU.*nvcc was not found"):
        assert options.current_device(None, "auto").type == "cpu"
    with pytest.raises(td.BuildError):
        options.current_device("cuda", "auto")
