"""A folder on storage that takes 5 ms longer over each read."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from torchvision.datasets import ImageFolder

from benchmarks.images.loaders import ours
from benchmarks.measure import consume, timed
from benchmarks.workload import recipe

_DELAY = 0.005


def slowed(workload):
    """The delay has to be in place when a process starts."""
    with tempfile.TemporaryDirectory() as scratch:
        shim, source = f"{scratch}/slow.so", Path(__file__).with_suffix(".c")
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", shim], check=True)
        root = str(workload.root.resolve())
        done = subprocess.run(
            [sys.executable, "-m", __spec__.name, root, str(workload.runs)],
            env=os.environ | {"LD_PRELOAD": shim, "SLOW_FOLDER": f"{root}/"},
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def _run(root, runs):
    dataset = ImageFolder(root, recipe())
    loader, cached = ours(dataset), ours(dataset, cache="ram", cache_bytes=16 << 30)
    consume(loader, 8)
    results = {"slow disk": [timed(lambda: consume(loader)) for _ in range(runs)]}
    stats = loader.stats()
    print(stats, file=sys.stderr)
    if stats["seconds"]["read"] < _DELAY * stats["batches"]:
        raise SystemExit("The reads were not delayed.")
    results["slow disk, filling the cache"] = [timed(lambda: consume(cached))]
    results["slow disk, from the cache"] = [timed(lambda: consume(cached)) for _ in range(runs)]
    print(cached.stats(), file=sys.stderr)
    return results


if __name__ == "__main__":
    print(json.dumps(_run(sys.argv[1], int(sys.argv[2]))))
