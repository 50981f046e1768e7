"""The cases of long runs, and their targets."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import dali, runner
from benchmarks.report import against, median, report
from benchmarks.scale import long_list, replacing, shards, slow_disk, soak
from benchmarks.workload import Workload, repeat

CASES = {
    "shards": [shards.taking_turns],
    "dali": [partial(shards.dali_reader, setting=one) for one in dali.SETTINGS],
    "slow-disk": [slow_disk.slowed],
    "long-list": [],  # which has no rate
    "soak": [soak.soak],
    "replaced": [replacing.soak],
}
ROUNDS = {"soak": 100, "replaced": 30}


def targets(results, lists):
    for name in ("WebDataset", "WebDataset, indexed"):
        yield f"{name} / folder", against(results, name, "folder"), 0.9, False
        yield f"{name} / DALI", against(results, name, "DALI *"), 1, False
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

    yield from soak_targets(results, "cuda")


def soak_targets(results, device):
    def gained(name, field):
        """From the highest of the first tenth to the highest of the rest."""
        values = [run[field] for run in results[name]]
        return max(values[len(values) // 10 :]) - max(values[: max(len(values) // 10, 1) + 1])

    def last(name, field):
        return lambda: results[name][-1][field]

    bounds = {"host_megabytes": 50, "threads": 0, "files": 0}
    bounds |= {} if device == "cpu" else {"gpu_megabytes": 50}
    for name in "soak", "soak, replaced":
        yield f"{name}, samples lost or repeated", last(name, "astray"), 0, True
        for field, bound in bounds.items():
            yield f"{name}, {field} gained", partial(gained, name, field), bound, True
    yield f"{name}, samples under another's label", last(name, "wrong"), 0, True
    yield f"{name}, epochs that a change stopped", last(name, "stopped"), 1, False
    yield f"{name}, failures of the server", last(name, "server_failures"), 1, False


def main():
    data = "a folder of class folders of JPEGs"
    parser = runner.parser_for("benchmarks.scale", CASES, data, "imagenet")
    on_cpu = "cpu runs only the soaks, on 500 files and for 3 rounds"
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help=on_cpu)
    parser.add_argument("--rounds", type=int, help="of each soak")
    arguments, cases = parser.parse_args(), dict(CASES)
    if is_brief := arguments.device == "cpu":
        arguments.only = [name for name in arguments.only if name in ROUNDS]
    for name, usual in ROUNDS.items():
        rounds = arguments.rounds or (3 if is_brief else usual)
        cases[name] = [partial(one, rounds=rounds, device=arguments.device) for one in CASES[name]]
    lists = long_list.measure() if "long-list" in arguments.only else {}
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(Path(scratch, "photos"), 500 if is_brief else 100_000, arguments.runs)
        workload.root.mkdir()
        if set(arguments.only) - {"replaced", "long-list"}:
            repeat(arguments.data, workload.root, workload.files, copies=10_000)
        if {"shards", "dali"} & set(arguments.only):
            shards.prepare(workload)
        results = runner.run_cases(cases, workload, arguments)
    wanted = soak_targets(results, "cpu") if is_brief else targets(results, lists)
    return 0 if report(results, wanted, "images") else 1


if __name__ == "__main__":
    raise SystemExit(main())
