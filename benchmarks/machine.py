"""What a run was made on. This starts no CUDA, since the cases are forked from this process."""

import os
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

_PACKAGES = {"torch": "torch", "nvidia-dali-cuda130": "DALI", "torchcodec": "torchcodec"}
_PACKAGES |= {"pillow": "Pillow", "av": "PyAV", "timm": "timm"}


def _gpu():
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    return subprocess.check_output(command, text=True).strip() if shutil.which(command[0]) else ""


def machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {one.name.lower().replace("_", "-") for one in metadata.distributions()}
    return {
        "gpu": _gpu(),
        "cpu": cpu[1] if cpu else "",
        "cores": len(os.sched_getaffinity(0)),
        "versions": {
            title: metadata.version(name) for name, title in _PACKAGES.items() if name in installed
        },
    }
