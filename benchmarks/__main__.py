"""Runs each case in a process of its own, and reports. Exits with 1 unless all targets are met."""

import argparse
import json
import multiprocessing
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

from benchmarks import bare_nvjpeg, dali, loaders, measure, training
from benchmarks.report import report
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


def _run(case, workload, result, limit):
    measure.stop_when_stalled(limit)
    warnings.filterwarnings("ignore", "torchdali has no kernel")
    result.write_text(json.dumps(case(workload)))


def _in_own_process(case, workload, limit):
    """The case's figures. One that fails prints why, and gives none."""
    result = workload.root.with_name("result.json")
    result.write_text("{}")
    process = multiprocessing.get_context("fork").Process(
        target=_run, args=(case, workload, result, limit)
    )
    process.start()
    process.join()
    return json.loads(result.read_text())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a folder of class folders of JPEGs")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--memory-images", type=int, default=1_000_000)
    parser.add_argument("--limit", type=int, default=300, help="seconds that one run may take")
    parser.add_argument("--json", type=Path, help="also write every run's figures there")
    arguments = parser.parse_args()
    if arguments.data is None and "TORCHDALI_TEST_DATA" not in os.environ:
        parser.error("name a folder of class folders, or set TORCHDALI_TEST_DATA")
    source = arguments.data or Path(os.environ["TORCHDALI_TEST_DATA"], "imagenet")

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(Path(scratch, "data"), 100_000, arguments.runs, arguments.memory_images)
        workload.root.mkdir()
        repeat(source, workload.root, workload.files, copies=10_000)
        for name in arguments.only:
            print(f"== {name}", flush=True)
            for case in CASES[name]:
                results |= _in_own_process(case, workload, arguments.limit)
                if arguments.json:
                    arguments.json.write_text(json.dumps(results, indent=1))
    return 0 if report(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
