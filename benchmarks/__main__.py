"""The image cases."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import dali, runner
from benchmarks.images import bare_nvjpeg, comparison, decoder, file_sets, loaders, training
from benchmarks.images.jobs import JOBS
from benchmarks.images.targets import targets
from benchmarks.report import report
from benchmarks.workload import Workload, repeat

_BY_JOB = {name: comparison.cases_of(name) for name in JOBS}
COMPARISON = {name: case for cases in _BY_JOB.values() for name, case in cases.items()}
CASES = {
    **COMPARISON,
    "epochs": [partial(loaders.epochs, decoder="auto")],
    "nvjpeg": [partial(loaders.epochs, decoder="nvjpeg"), bare_nvjpeg.bare],
    "nvjpeg-trivial": [
        partial(decoder.loading, decoder="nvjpeg", trivial=one) for one in (False, True)
    ],
    "cores": [partial(decoder.loading, batches_a_run=300, cores=count) for count in (4, 2)],
    "large": [
        partial(decoder.loading, files="large", decoder=name, batch=64, batches_a_run=24)
        for name in ("cuda", "nvjpeg")
    ],
    "kernels": [decoder.gpu_time],
    "python": [decoder.python_time],
    "deferred": [partial(loaders.deferred, decoder=name) for name in ("auto", "nvjpeg")],
    "training": [partial(training.with_ours, decoder="auto")],
    "nvjpeg-training": [
        partial(training.with_ours, decoder="nvjpeg", models=["resnet18"]),
        partial(training.with_ours, decoder="nvjpeg", more_queues=True),
    ],
    "dali-no-engines": [partial(dali.loading, setting=(threads, 0.0)) for threads in (12, 16)],
    "dali-training": [partial(training.with_dali, setting=one) for one in training.DALI_SETTINGS],
    "workers": [loaders.on_workers],
}


def _make_files(cases, source, workload):
    jobs = [name for name in JOBS if _BY_JOB[name].keys() & cases]
    sets = {JOBS[name].files for name in jobs}
    file_sets.make_sets(source, workload.root.parent, sorted(sets - {"photos"}))
    if "large" in cases:
        file_sets.make_large_set(source, workload.root.parent)
    if "photos" in sets or cases - COMPARISON.keys():
        workload.root.mkdir()
        repeat(source, workload.root, workload.files, copies=10_000)
    if "ssd" in jobs:
        file_sets.write_boxes(workload.root)


def main():
    data = "a folder of class folders of JPEGs"
    parser = runner.parser_for("benchmarks", CASES, data, "imagenet", COMPARISON)
    parser.add_argument("--memory-images", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least that one run takes")
    parser.add_argument("--kernels", action="store_true", help="print each kernel's time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options = arguments.runs, arguments.memory_images, arguments.seconds, arguments.kernels
        workload = Workload(Path(scratch, "photos"), 100_000, *options)
        _make_files(set(arguments.only), arguments.data, workload)
        results = runner.run_cases(CASES, workload, arguments)
    return 0 if report(results, targets(results), "samples") else 1


if __name__ == "__main__":
    raise SystemExit(main())
