"""The decoder's cases and their targets."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import dali, runner, training
from benchmarks.decoder.cases import gpu_time, loading
from benchmarks.decoder.workload import make_sets
from benchmarks.report import best, median, report
from benchmarks.workload import BATCH, Workload, repeat


def _loading(files, decoder, batch, batches_a_run):
    return partial(loading, files=files, decoder=decoder, batch=batch, batches_a_run=batches_a_run)


CASES = {
    "photos": [_loading("photos", "cuda", BATCH, 120), _loading("photos", "cuda", 32, 300)],
    "large": [_loading("large", decoder, 64, 8) for decoder in ("cuda", "nvjpeg")],
    "web": [_loading("web", "cuda", BATCH, 40)],
    "kernels": [gpu_time],
    "training": [partial(training.with_ours, decoder=decoder) for decoder in ("cuda", "auto")],
    "dali": [partial(dali.loading, setting=one) for one in dali.SETTINGS],
    "dali-32": [partial(dali.loading, setting=one, batch=32) for one in dali.SETTINGS],
    "dali-no-engines": [partial(dali.loading, setting=(threads, 0.0)) for threads in (12, 16)],
}


def targets(results):
    def ratio(name, other):
        return lambda: median(results[name]) / best(results, other)

    ours = f"photos, batch {BATCH}, cuda"
    yield "photos / DALI", ratio(ours, "DALI (*"), 3, False
    yield "cores busy", lambda: median(results[ours], "cores"), 4, True
    yield "photos / DALI without engines", ratio(ours, "DALI (*, 0.0)"), 8, False
    yield "batch 32 / DALI", ratio("photos, batch 32, cuda", "DALI, batch 32 *"), 1.5, False
    yield "large / nvJPEG", ratio("large, batch 64, cuda", "large, batch 64, nvjpeg"), 1, False
    yield "GPU µs an image", lambda: 1e6 / median(results["kernels alone"]), 12, True
    for loader, bounds in (("torchdali, cuda", (0.94, 0.85)), ("torchdali", (0.97, 0.85))):
        for model, bound in zip(("resnet50", "resnet18"), bounds, strict=True):
            figure = ratio(f"{model}, {loader}", f"{model}, on the GPU")
            yield f"{model}, {loader} / data on the GPU", figure, bound, False


def main():
    data = "a folder of class folders of JPEGs"
    arguments = runner.parser_for("benchmarks.decoder", CASES, data, "imagenet").parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(Path(scratch, "photos"), 100_000, arguments.runs, 0)
        workload.root.mkdir()
        repeat(arguments.data, workload.root, workload.files, copies=10_000)
        make_sets(arguments.data, Path(scratch))
        results = runner.run_cases(CASES, workload, arguments)
    return 0 if report(results, targets(results), "images") else 1


if __name__ == "__main__":
    raise SystemExit(main())
