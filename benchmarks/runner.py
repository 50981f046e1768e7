"""Runs each case in a process of its own."""

import argparse
import gc
import json
import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

from benchmarks import measure
from benchmarks.machine import machine
from benchmarks.report import median


def parser_for(program, cases, data, default, comparison=()):
    """`default` is the data's place within TORCHDALI_TEST_DATA."""
    description = "Prints each figure and target. Exits with 1 unless all targets are met."
    parser = argparse.ArgumentParser(prog=f"python -m {program}", description=description)
    folder = os.environ.get("TORCHDALI_TEST_DATA")
    optional = {"nargs": "?", "default": Path(folder, default)} if folder else {}
    parser.add_argument("data", type=Path, help=data, **optional)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    if comparison:
        options = {"dest": "only", "action": "store_const", "const": list(comparison)}
        parser.add_argument("--comparison", help="only the manual's table", **options)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--limit", type=int, default=300, help="seconds that one run may take")
    parser.add_argument("--json", type=Path, help="also write every run's figures there")
    return parser


def run_cases(cases, workload, arguments):
    results, host = {}, machine()
    for name in arguments.only:
        print(f"== {name}", flush=True)
        for case in cases[name]:
            found = in_own_process(case, workload, arguments.limit)
            for title, runs in found.items():
                print(f"{title}: {median(runs):,.0f} a second", flush=True)
            results |= found
            if arguments.json:
                _write(arguments.json, host, results)
    return results


def _write(file, host, results):
    """With a line for each case."""
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 3))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(runs)}" for name, runs in rounded.items())
    file.write_text(f'{{"machine": {json.dumps(host)},\n"results": {{\n{lines}\n}}}}\n')


def in_own_process(case, workload, limit):
    """The case's figures. One that fails prints why, and gives none."""
    # Or the first full collection in the fork copies all its pages, and stalls some run for 0.5 s.
    gc.freeze()
    with tempfile.NamedTemporaryFile() as file:
        process = multiprocessing.get_context("fork").Process(
            target=_run, args=(case, workload, Path(file.name), limit)
        )
        process.start()
        process.join()
        return json.loads(file.read() or "{}")


def _run(case, workload, result, limit):
    measure.stop_when_stalled(limit)
    warnings.filterwarnings("ignore", "torchdali has no kernel")
    result.write_text(json.dumps(case(workload)))
