"""`torchdali bench` times both loaders on the user's files, and names our slowest stage."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import RandomSampler

from torchdali.cli import stages
from torchdali.cli.folder_data import from_folders
from torchdali.cli.recipes import transform_named
from torchdali.cli.timing import rate
from torchdali.core.cgroups import usable_cores
from torchdali.core.errors import UsageError
from torchdali.core.plurals import counted
from torchdali.datasets import VideoFolder
from torchdali.loader.dataloader import DataLoader

_MOST = 1_000_000, 500  # images, and videos, which have to be indexed first
_TRIES = 200


class _Forgiving(torch.utils.data.Dataset[Any]):
    """A dataset that gives another sample for a bad one, which would stop torch's loader."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, index: int) -> Any:
        for _ in range(_TRIES):
            try:
                return self._dataset[index]
            except stages.BAD_FILE as error:
                index, cause = random.randrange(len(self._dataset)), str(error).partition("\n")[0]
        raise UsageError(f"too few files can be loaded: {cause}\n`torchdali check` lists them.")


def bench(
    data: Path,
    recipe: str,
    batch_size: int | None,
    workers: int | None,
    seconds: float,
    clip_len: int,
    stride: int,
    as_json: bool,
) -> None:
    if not data.is_dir():
        raise UsageError(f"{data} is not a folder. Pass the one that holds the images or videos.")
    workers = min(16, usable_cores()) if workers is None else workers
    try:
        transform = transform_named(recipe, boxes=False)
        dataset, _ = from_folders(data, transform, _MOST, clip_len, stride)
        result = _measured(dataset, batch_size, workers, seconds)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"the run on {data} failed: {error}\n{_remedy(error)}") from None
    print(json.dumps(result, indent=1) if as_json else _text(result))


def _remedy(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        return "Pass a smaller --batch-size."
    remedy = "Check --transform. `torchdali doctor` tries the installation."
    if isinstance(error, RuntimeError):  # which is all that torch raises for a dead worker
        remedy += (
            " If a worker died, pass fewer --workers or a smaller --batch-size, or give Docker "
            "more --shm-size."
        )
    return remedy


def _measured(dataset: Any, batch_size: int | None, workers: int, seconds: float) -> dict[str, Any]:
    on_gpu, of_clips = torch.cuda.is_available(), isinstance(dataset, VideoFolder)
    settings: dict[str, Any] = {
        "batch_size": batch_size or (16 if of_clips else 256) // (1 if on_gpu else 8),
        "sampler": RandomSampler(dataset, num_samples=1 << 40),
        "num_workers": workers,
        "pin_memory": on_gpu,
    }
    (forgiving := _Forgiving(dataset))[0]  # with no good file, no batch would ever come
    ours = DataLoader(dataset, on_error="skip", max_bad_share=1, **settings)
    print(f"torchdali: timing each loader for {seconds:g} s or more", file=sys.stderr, flush=True)
    rate(ours, 0, on_gpu)  # so that starting the decoders counts for no stage
    before = ours.stats()
    rates = {"torchdali": rate(ours, seconds, on_gpu)}
    costs = stages.of_run(ours, before, of_clips)
    rates["torch"] = rate(torch.utils.data.DataLoader(forgiving, **settings), seconds, on_gpu)
    slowest = max(costs, key=costs.__getitem__)
    return {
        "plan": ours.explain(),
        "unit": "clips" if of_clips else "images",
        "batch_size": settings["batch_size"],
        "workers": workers,
        "rates": rates,
        "stage_ms": {stage: 1000 * cost for stage, cost in costs.items()},
        "bad_files": sorted({bad["path"] for bad in ours.stats()["bad_samples"]}),
        "slowest": slowest,
        "advice": stages.advice(slowest, costs, ours.stats()),
    }


def _text(result: dict[str, Any]) -> str:
    unit, rates, costs = result["unit"], result["rates"], result["stage_ms"]
    times = rates["torchdali"] / rates["torch"]
    shares = (f"{name} {cost / sum(costs.values()):.0%}" for name, cost in costs.items())
    bad, workers = len(result["bad_files"]), counted(result["workers"], "worker")
    left_out = f"Bad files left out: {bad}. `torchdali check` lists them.\n" if bad else ""
    return (
        f"{result['plan']}\n\n{left_out}"
        f"torchdali        {rates['torchdali']:>10,.1f} {unit}/s, {times:.1f} times torch's\n"
        f"torch DataLoader {rates['torch']:>10,.1f} {unit}/s, with {workers}\n\n"
        f"time spent: {', '.join(shares)}\n"
        f"The slowest stage is {result['slowest']}. {result['advice']}"
    )
