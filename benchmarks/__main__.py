"""The image cases and their targets."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import bare_nvjpeg, dali, loaders, runner, training
from benchmarks.report import best, median, report
from benchmarks.workload import Workload, repeat

# DALI has stalled in a process that had opened the JPEG engines before, so each of its settings
# gets a process too.
CASES = {
    "folder": [loaders.folder],
    "bare": [bare_nvjpeg.bare],
    "deferred": [loaders.deferred],
    "training": [training.with_ours],
    "dali": [partial(dali.loading, setting=one) for one in dali.SETTINGS],
    "dali-training": [partial(training.with_dali, setting=one) for one in training.DALI_SETTINGS],
    "torch": [loaders.torch_steady],
    "workers": [loaders.on_workers],
}


def targets(results):
    def ratio(name, other):
        return lambda: median(results[name]) / best(results, other)

    def memory(index):
        return results["folder"][index]["megabytes"]

    yield "folder / bare nvJPEG", ratio("folder", "bare nvJPEG"), 0.9, False
    yield "folder / DALI", ratio("folder", "DALI *"), 1, False
    yield "folder / torch", ratio("folder", "torch, steady"), 9, False
    yield "cores busy", lambda: median(results["folder"], "cores"), 2, True
    for model, bound in (("resnet50", 0.97), ("resnet18", 0.75)):
        figure = ratio(f"{model}, torchdali", f"{model}, on the GPU")
        yield f"{model} / data on the GPU", figure, bound, False
    yield "resnet18 / DALI", ratio("resnet18, torchdali", "resnet18, DALI *"), 1, False
    yield "MB beyond the batches, peak", lambda: memory(-1), 1000, True
    yield "MB gained after the first epoch", lambda: memory(-1) - memory(0), 50, True
    yield "defer / folder", ratio("defer", "folder"), 0.8, False
    yield "no GPU / torch", ratio("no GPU", "torch, no GPU"), 1, False
    for place in ("first", "middle", "last"):
        yield f"lambda {place} / torch", ratio(f"lambda {place}", "torch"), 1, False


def main():
    data = "a folder of class folders of JPEGs"
    parser = runner.parser_for("benchmarks", CASES, data, "imagenet")
    parser.add_argument("--memory-images", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(Path(scratch), 100_000, arguments.runs, arguments.memory_images)
        repeat(arguments.data, workload.root, workload.files, copies=10_000)
        results = runner.run_cases(CASES, workload, arguments)
    return 0 if report(results, targets(results), "images") else 1


if __name__ == "__main__":
    raise SystemExit(main())
