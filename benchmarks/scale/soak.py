"""Many epochs with bad files, in which nothing may grow and no sample may go astray."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from torchvision import transforms as T

import torchdali as td
from benchmarks.measure import resident_megabytes, timed
from benchmarks.workload import BATCH, recipe

_BAD_EVERY = 1000
_VALIDATION_SHARE = 0.1


def _with_bad_files(root):
    """Every path, with each thousandth empty, cut short, no image or missing in turn."""
    paths, folder = sorted(root.glob("*/*")), root.with_name(f"{root.name}-bad")
    folder.mkdir(exist_ok=True)
    bad = np.arange(len(paths)) % _BAD_EVERY == 0
    for number, at in enumerate(np.flatnonzero(bad).tolist()):
        data, paths[at] = paths[at].read_bytes(), folder / f"{at}.jpg"
        if (contents := (b"", data[: len(data) // 2], b"no image", None)[number % 4]) is not None:
            paths[at].write_bytes(contents)
    return paths, bad


def _gpu_megabytes():
    """This process's, or the whole GPU's where a container hides process ids from the driver."""
    query = "nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
    for line in subprocess.check_output(query, text=True).splitlines():
        pid, mebibytes = line.split(", ")
        if pid == str(os.getpid()) and mebibytes.isdigit():
            return int(mebibytes) * 2**20 / 1e6
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 1e6


def held(device):
    """What the process holds. The tensors' peak is that since the last call."""
    time.sleep(0.05)  # the kernel still lists a thread for a moment after it has been joined
    on_host = {
        "host_megabytes": resident_megabytes(),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }
    if device == "cpu":
        return on_host
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return on_host | {
        "gpu_megabytes": _gpu_megabytes(),
        "cached_megabytes": torch.cuda.memory_reserved() / 1e6,
        "tensor_megabytes": torch.cuda.memory_allocated() / 1e6,
        "peak_tensor_megabytes": peak / 1e6,
    }


def soak(workload, rounds, device):
    """A run is a training epoch and a validation epoch. Labels are the samples' indices."""
    paths, bad = _with_bad_files(Path(workload.root))
    cut = int(len(paths) * _VALIDATION_SHARE)
    centre = T.Compose([T.Resize(256), T.CenterCrop(224), *recipe().transforms[2:]])
    options = {
        "num_workers": 8,
        "pin_memory": device != "cpu",
        "on_error": "skip",
        "device": device,
    }
    train = td.DataLoader(
        td.datasets.ImageList(paths[cut:], None, recipe()), BATCH, True, **options
    )
    validation = td.DataLoader(td.datasets.ImageList(paths[:cut], None, centre), BATCH, **options)
    astray = []

    def both():
        for loader, own in ((train, bad[cut:]), (validation, bad[:cut])):
            seen = np.concatenate([labels.numpy().copy() for _, labels in loader])
            astray.append(int((np.bincount(seen, minlength=len(own)) != ~own).sum()))
        return len(paths)

    runs = []
    for number in range(rounds):
        runs.append(timed(both) | held(device) | {"astray": sum(astray)})
        print(number, {name: round(value, 1) for name, value in runs[-1].items()}, flush=True)
    return {"soak": runs}
