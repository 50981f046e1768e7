"""Reads the stored runs, and finds each loader's rate at its best setting."""

import fnmatch
import json
from pathlib import Path

from benchmarks.report import median

RESULTS = Path(__file__).parents[1] / "results"


class Run:
    """What a benchmark has written with `--json`."""

    def __init__(self, file):
        record = json.loads(file.read_text(encoding="utf-8"))
        self.machine, self._results = record["machine"], record["results"]

    def best(self, case, loader):
        """The timed runs of the fastest setting that matches `loader`, or None if none has run."""
        names = fnmatch.filter(self._results, f"{case}, {loader}")
        return max((self._results[name] for name in names), key=median, default=None)

    def rate(self, case, loader):
        return (runs := self.best(case, loader)) and median(runs)


def written(rate):
    """To three digits, which is more than two runs agree on."""
    return f"{float(f'{rate:.3g}'):,.0f}"
