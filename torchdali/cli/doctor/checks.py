"""The doctor's checks in their order, and the child process that runs them."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

from torchdali.cli.doctor import system
from torchdali.cli.doctor.finding import FAILED, OK, SKIPPED, WARNING, Finding, of_error
from torchdali.core.errors import BuildError
from torchdali.native import driver


class Check(NamedTuple):
    """One part of the installation to try, and the parts that have to work first."""

    run: Callable[..., Finding]
    remedy: str  # where it raises, crashes or hangs
    needs: tuple[str, ...] = ()
    seconds: int = 300  # torch takes minutes to import from a cold network disk
    takes_gpus: bool = False  # their architectures


def _decode(trial: str, *arguments: str) -> Callable[[], Finding]:
    def run() -> Finding:
        from torchdali.cli.doctor import decodes  # which imports torch

        return getattr(decodes, trial)(*arguments)

    return run


def _nvjpeg() -> Finding:
    finding = _decode("images", "nvjpeg")()
    if finding.status != OK or "CUDA_DEVICE_MAX_CONNECTIONS" in os.environ:
        return finding
    # With the driver's default of 8 hardware queues, some of nvJPEG's streams share the model's
    # queue, and wait behind whole training steps.
    advice = 'training with decoder="nvjpeg" gains from: export CUDA_DEVICE_MAX_CONNECTIONS=32'
    return finding._replace(detail=f"{finding.detail}\n{advice}")


def _reinstall(package: str) -> str:
    return f"pip install --force-reinstall {package}"


_TORCH = "Install torch and torchvision together, as https://pytorch.org/get-started says."
_DRIVER = "If `nvidia-smi` fails too, reboot or install NVIDIA's driver again."
_VIDEO = (
    "In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video. "
    "On the host, install the driver's libnvcuvid (Ubuntu: libnvidia-decode)."
)
_FULL = "If it ran out of memory, other processes fill the GPU. `nvidia-smi` lists them: end some."
_LOADER = "torch", "torchvision", "Pillow", "PyAV"
_KERNELS = "GPU", *_LOADER, "torch CUDA", "library"

CHECKS = {
    "Python": Check(system.python, "Install Python again."),
    "torchdali": Check(system.package, "pip uninstall torchdali, and install it again."),
    "torch": Check(system.torch, _TORCH),
    "torchvision": Check(system.torchvision, _TORCH, ("torch",)),
    "Pillow": Check(system.pillow, _reinstall("pillow")),
    "PyAV": Check(system.pyav, _reinstall("av")),
    "driver": Check(system.nvidia_driver, _DRIVER),
    "GPU": Check(system.gpu, _DRIVER, ("driver",)),
    "torch CUDA": Check(system.torch_cuda, _TORCH, ("torch", "GPU")),
    "compiler": Check(system.compiler, "Set CUDA_HOME to a CUDA toolkit.", takes_gpus=True),
    # The build has its own limits.
    "library": Check(
        system.library, "Run `torchdali build`, and read its log.", seconds=0, takes_gpus=True
    ),
    "CPU images": Check(_decode("images", "cpu"), _reinstall("pillow"), _LOADER),
    "CPU video": Check(_decode("cpu_video"), _reinstall("av"), _LOADER),
    "GPU images": Check(
        _decode("images", "cuda"),
        'Update NVIDIA\'s driver. Until then, pass decoder="cpu".',
        _KERNELS,
    ),
    "nvJPEG": Check(
        _nvjpeg,
        'pip install nvidia-nvjpeg (CUDA 12: nvidia-nvjpeg-cu12). Only decoder="nvjpeg" needs it.',
        _KERNELS,
    ),
    "NVDEC": Check(_decode("gpu_video"), _VIDEO, (*_KERNELS, "CPU video")),
}


def finding_of(check: Check, statuses: dict[str, str]) -> Finding:
    for name in check.needs:
        # Of the warnings, only those about the hardware stand in the way.
        if statuses[name] != OK and (statuses[name] != WARNING or name in ("driver", "GPU")):
            return Finding(SKIPPED, f"see {name}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a trial's result says the same
            if check.takes_gpus:  # a driver that has crashed or hung is not called again
                finding = check.run(driver.architectures() if statuses["GPU"] == OK else [])
            else:
                finding = check.run()
    except BuildError as error:
        finding = of_error(FAILED, error)
    except Exception as error:
        text = "\n".join(str(error).strip().splitlines()[:3])
        remedy = check.remedy
        if isinstance(error, RuntimeError) and "torch CUDA" in check.needs:
            remedy = f"{_FULL}\nOtherwise: {remedy}"
        finding = Finding(FAILED, f"{type(error).__name__}: {text}", remedy)
    needs_remedy = finding.status in (FAILED, WARNING) and not finding.remedy
    return finding._replace(remedy=check.remedy) if needs_remedy else finding


def serve(statuses: dict[str, str]) -> None:
    """Runs the checks that have no status yet, and prints a line of JSON for each."""
    # The doctor stops listening when nobody reads what it prints.
    with contextlib.suppress(BrokenPipeError), os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # for whatever a library prints
        for name, check in CHECKS.items():
            if name not in statuses:
                signal.alarm(check.seconds)  # with no handler, it ends a call that never returns
                statuses[name] = (finding := finding_of(check, statuses)).status
                print(f"\n{json.dumps([name, *finding])}", file=results, flush=True)
    sys.stdout.flush()
    os._exit(0)  # a broken driver may hang in the libraries' exit handlers
