import json
import os
import signal
import subprocess
import sys

import pytest
import torch

from tests import emulation
from torchdali.cli import main
from torchdali.cli.doctor import checks, decodes
from torchdali.cuda import nvdec
from torchdali.native.sources import CSRC


def examined(machine, torch_is="raise ImportError('libcudnn.so.9: cannot open it')", **others):
    """By default torch is broken, which also makes the doctor quick. None is the light one."""
    for name, text in {"torch": torch_is, **others}.items():
        if text:
            (machine.root / f"{name}.py").write_text(text)
    result = subprocess.run(
        [sys.executable, "-m", "torchdali", "doctor", "--json"],
        env=machine.environment,
        cwd=machine.root,
        capture_output=True,
        text=True,
    )
    report = json.loads(result.stdout)
    found = {check.pop("name"): check for check in report["checks"]}
    assert list(found) == list(checks.CHECKS)
    assert all(one["remedy"] for one in found.values() if one["status"] in ("failed", "warning"))
    failed = any(one["status"] == "failed" for one in found.values())
    assert report["ok"] is not failed and result.returncode == failed
    return found


@pytest.mark.parametrize(
    ("torch_is", "detail"),
    [
        ("print('noise'); raise OSError('libcudnn.so.9: cannot open it')", "OSError: libcudnn"),
        ("import os; os.kill(os.getpid(), 4)", "ends the process (Illegal instruction)"),
        ("raise SystemExit(0)", "ends the process (exit status 0)"),
        ("import signal, time; assert signal.alarm(1); time.sleep(100)", "it hangs"),
    ],
)
@pytest.mark.slow
def test_it_answers_when_torch_does_not_import(machine, torch_is, detail):
    machine.csrc = CSRC
    machine.build()
    found = examined(machine, torch_is)
    assert found["torch"]["status"] == "failed" and detail in found["torch"]["detail"]
    assert "pytorch.org" in found["torch"]["remedy"]
    assert found["torchvision"] == {"status": "skipped", "detail": "see torch", "remedy": ""}
    assert found["GPU"]["detail"] == "2 x Stand-in (sm_90)"
    assert "CUDA 13.0" in found["driver"]["detail"]
    assert str(machine.libraries()[0]) in found["library"]["detail"]
    assert {found[name]["status"] for name in ("PyAV", "compiler", "library")} == {"ok"}


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_it_ends_quietly_when_nobody_reads_on(machine, options):
    (machine.root / "torch.py").write_text("raise ImportError")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "torchdali", "doctor", *options],
            env=machine.environment | {"PYTHONUNBUFFERED": ""},
            cwd=machine.root,
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert result.returncode == 128 + signal.SIGPIPE and b"Broken pipe" not in result.stderr


def test_other_commands_point_to_it(machine):
    (machine.root / "torch.py").write_text("raise ImportError('no libcudnn')")
    result = machine.run("demo")
    assert result.returncode == 1 and "no libcudnn\nFor the remedy, run: torchdali doctor" in (
        result.stderr
    )


@pytest.mark.parametrize(
    ("driver", "name", "status", "words"),
    [
        ({"cuda": 0, "status": 34}, "driver", "failed", "stubs"),
        ({"status": 803}, "GPU", "failed", "Reboot"),
        ({"status": 999}, "GPU", "failed", "nvidia-smi"),
        ({"status": -1}, "GPU", "failed", "nvidia-smi"),
        ({"status": 100}, "GPU", "warning", "--gpus all"),
    ],
)
def test_a_driver_in_trouble(machine, driver, name, status, words):
    machine.gpu(90, **driver)
    found = examined(machine)
    assert found[name]["status"] == status and words in found[name]["remedy"]
    assert found["NVDEC"]["status"] == "skipped"
    assert (found["compiler"]["status"], found["library"]["status"]) == ("ok", "warning")


def test_a_torch_for_another_driver_a_broken_pyav_and_a_failed_build(machine):
    machine.gpu(90, cuda=12040)
    machine.nvcc(release="12.4")
    machine.compilers_do("echo 'a.h:1: fatal error: cmath: No such file'; exit 1")
    machine.environment["TORCH_CUDA"] = "13.0"
    found = examined(machine, None, av="import libavcodec", torchvision="import libjpeg")
    assert "580 or newer" in found["torch CUDA"]["remedy"]
    assert found["PyAV"]["remedy"] == "pip install --force-reinstall av"
    assert "cmath" in found["library"]["detail"] and "Log: " in found["library"]["detail"]
    assert "build-essential" in found["library"]["remedy"]


def test_a_built_library_needs_no_compiler(machine):
    machine.environment["NVCC_CCBIN"] = "no-such-compiler"
    assert examined(machine)["compiler"]["status"] == "failed"
    del machine.environment["NVCC_CCBIN"]
    (machine.root / "torch.py").unlink()
    machine.csrc = CSRC
    machine.build()
    machine.environment["NVCC_CCBIN"] = "no-such-compiler"
    found = examined(machine)
    assert found["compiler"]["status"] == found["library"]["status"] == "ok"


@pytest.mark.slow
def test_this_machine_is_well(capsys):
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert f"ok       torch       {torch.__version__}" in printed
    assert "Pillow decodes 5 kinds of image exactly" in printed and "PyAV decodes h264" in printed


@pytest.mark.gpu
def test_every_path_decodes_on_a_gpu(capsys):
    assert main(["doctor", "--json"]) == 0
    found = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert {check["status"] for check in found.values()} == {"ok"}
    assert "exactly" in found["GPU images"]["detail"] and "nvJPEG" in found["nvJPEG"]["detail"]
    assert found["NVDEC"]["detail"].count("a clip equals PyAV's") == len(nvdec.CODECS)


@pytest.fixture
def tried(monkeypatch, host_gpu):
    emulation.emulate(monkeypatch, host_gpu)
    monkeypatch.setattr(decodes, "gpu_for", lambda _: host_gpu)
    well = dict.fromkeys(checks.CHECKS, "ok")
    return lambda name: checks.finding_of(checks.CHECKS[name], well)


def test_the_trials_of_an_emulated_gpu(tried):
    assert tried("GPU images").status == "ok"
    video = tried("NVDEC")
    assert video.status == "ok" and "hevc of 8, 10, 12 bits: a clip equals" in video.detail
    assert "only 2 of 5" in tried("nvJPEG").detail  # the stand-in takes no more


@pytest.mark.parametrize("name", ["GPU images", "nvJPEG", "NVDEC"])
@pytest.mark.parametrize("kind", [torch.OutOfMemoryError, RuntimeError])
def test_a_full_gpu_is_not_taken_for_a_missing_library(tried, monkeypatch, name, kind):
    def full(_):
        raise kind("creating a decoder: out of memory")

    monkeypatch.setattr(decodes, "gpu_for", full)
    finding = tried(name)
    assert finding.status == "failed" and "`nvidia-smi` lists them" in finding.remedy


def test_it_tells_what_nvjpeg_gains_from(tried, monkeypatch):
    monkeypatch.setattr(decodes, "images", lambda _: checks.Finding("ok", "it decodes"))
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
    assert tried("nvJPEG").status == "ok"
    assert "CUDA_DEVICE_MAX_CONNECTIONS=32" in tried("nvJPEG").detail
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    assert tried("nvJPEG").detail == "it decodes"


def test_wrong_pixels_are_found(tried, monkeypatch):
    monkeypatch.setattr(emulation, "write_plane", lambda *_: None)
    assert "levels away from Pillow's" in tried("nvJPEG").detail
    monkeypatch.setattr(emulation.HostNvdec, "decode", lambda *_: None)
    assert tried("NVDEC")[:2] == ("failed", "NVDEC emulated gives other pixels than PyAV for h264")
    clip = decodes.EncodedClip
    monkeypatch.setattr(decodes, "EncodedClip", lambda path, _: clip(path, [1, 7, 11]))
    assert tried("CPU video").status == "failed"


@pytest.mark.parametrize(
    ("problem", "status", "remedy"),
    [
        ("libnvcuvid.so.1: cannot open it", "failed", "CAPABILITIES=compute,utility,video"),
        (nvdec.NO_ENGINES, "warning", "PyAV decodes instead"),
    ],
)
def test_no_video_engines(tried, monkeypatch, problem, status, remedy):
    monkeypatch.setattr(nvdec, "_open", lambda _: problem)
    finding = tried("NVDEC")
    assert finding.status == status and problem in finding.detail and remedy in finding.remedy
