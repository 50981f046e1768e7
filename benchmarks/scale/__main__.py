"""The cases of long runs, and their targets."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import dali, runner
from benchmarks.report import against, median, report
from benchmarks.scale import long_list, shards, slow_disk, soak
from benchmarks.workload import Workload, repeat

CASES = {
    "shards": [shards.taking_turns],
    "dali": [partial(shards.dali_reader, setting=one) for one in dali.SETTINGS],
    "slow-disk": [slow_disk.slowed],
    "long-list": [],  # which has no rate
    "soak": [soak.soak],
}


def targets(results, lists):
    for name in ("WebDataset", "WebDataset, indexed"):
        yield f"{name} / folder", against(results, name, "folder"), 0.9, False
        yield f"{name} / DALI", against(results, name, "DALI webdataset*"), 1, False
    yield "slow disk, images/s", lambda: median(results["slow disk"]), 10_000, False

    def of_list(field, count):
        return lists["generator"][str(count)][field]

    def per_path(field):
        return of_list(field, many) / many / (of_list(field, few) / few)

    few, many = long_list.COUNTS
    yield "14M paths, peak MB", partial(of_list, "peak_megabytes", many), 2000, True
    yield "14M paths, seconds", partial(of_list, "seconds", many), 5, True
    for field in ("seconds", "peak_megabytes"):
        yield f"{field} a path, 14M / 1.4M", partial(per_path, field), 1.2, True

    def gained(field):
        """From the highest of the first tenth to the highest of the rest."""
        values = [run[field] for run in results["soak"]]
        return max(values[len(values) // 10 :]) - max(values[: len(values) // 10 + 1])

    yield "soak, samples lost or repeated", lambda: results["soak"][-1]["astray"], 0, True
    for field, bound in {
        "host_megabytes": 50,
        "gpu_megabytes": 50,
        "threads": 0,
        "files": 0,
    }.items():
        yield f"soak, {field} gained", partial(gained, field), bound, True


def main():
    data = "a folder of class folders of JPEGs"
    arguments = runner.parser_for("benchmarks.scale", CASES, data, "imagenet").parse_args()
    lists = long_list.measure() if "long-list" in arguments.only else {}
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(Path(scratch, "photos"), 100_000, arguments.runs)
        workload.root.mkdir()
        repeat(arguments.data, workload.root, workload.files, copies=10_000)
        if {"shards", "dali"} & set(arguments.only):
            shards.prepare(workload)
        results = runner.run_cases(CASES, workload, arguments)
    return 0 if report(results, targets(results, lists), "images") else 1


if __name__ == "__main__":
    raise SystemExit(main())
