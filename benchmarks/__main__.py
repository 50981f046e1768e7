"""Runs each case in a process of its own, and reports. Exits with 1 unless all targets are met."""

import argparse
import faulthandler
import json
import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

from benchmarks import bare_nvjpeg, dali, loaders, training
from benchmarks.report import report
from benchmarks.workload import Workload, repeat

CASES = {
    case.__name__: case
    for case in (
        loaders.folder,
        bare_nvjpeg.bare,
        loaders.deferred,
        training.training,
        dali.dali,
        loaders.on_workers,
    )
}


def _run(case, workload, result, limit):
    faulthandler.dump_traceback_later(limit, exit=True)
    warnings.filterwarnings("ignore", "torchdali has no kernel")
    result.write_text(json.dumps(case(workload)))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a folder of class folders of JPEGs")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--memory-images", type=int, default=1_000_000)
    parser.add_argument("--limit", type=float, default=900, help="seconds that a case may take")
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
            result = Path(scratch, f"{name}.json")
            process = multiprocessing.get_context("fork").Process(
                target=_run, args=(CASES[name], workload, result, arguments.limit)
            )
            process.start()
            process.join()
            if result.exists():
                results |= json.loads(result.read_text())
            if arguments.json:
                arguments.json.write_text(json.dumps(results, indent=1))
    return 0 if report(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
