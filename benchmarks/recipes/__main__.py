"""The recipe cases and their targets."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import dali, runner
from benchmarks.recipes import loaders
from benchmarks.recipes.workload import write_boxes
from benchmarks.report import against, report
from benchmarks.workload import Workload, repeat

CASES = {
    "trivial": [partial(loaders.trivial, decoder="cuda")],
    "trivial-nvjpeg": [partial(loaders.trivial, decoder="nvjpeg", plain=p) for p in (False, True)],
    "timm": [loaders.timm_ours],
    "dino": [partial(loaders.dino, ours=True)],
    "ssd": [partial(loaders.ssd, ours=True)],
    "trivial-dali": [
        partial(dali.loading, setting=one, trivial=True) for one in ((4, 1.0), (8, 0.9), (12, 0.75))
    ],
    "timm-own": [loaders.timm_own],
    "dino-torch": [partial(loaders.dino, ours=False)],
    "ssd-torch": [partial(loaders.ssd, ours=False)],
}


def targets(results):
    for name, other, bound in (
        ("TrivialAugmentWide, cuda", "DALI (*", 3),
        ("TrivialAugmentWide, nvjpeg", "plain, nvjpeg", 0.9),
        ("timm's recipe", "timm's loader", 20),
        ("DINO", "DINO, torch", 20),
        ("SSD", "SSD, torch", 8),
    ):
        yield f"{name} / {other.removesuffix(' (*')}", against(results, name, other), bound, False


def main():
    data = "a folder of class folders of JPEGs"
    arguments = runner.parser_for("benchmarks.recipes", CASES, data, "imagenet").parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(Path(scratch, "photos"), 100_000, arguments.runs)
        workload.root.mkdir()
        repeat(arguments.data, workload.root, workload.files, copies=10_000)
        write_boxes(workload.root)
        results = runner.run_cases(CASES, workload, arguments)
    return 0 if report(results, targets(results), "samples") else 1


if __name__ == "__main__":
    raise SystemExit(main())
