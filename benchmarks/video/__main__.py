"""The video cases."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import runner
from benchmarks.report import report
from benchmarks.video import by_torchcodec, loaders, peers, with_labels
from benchmarks.video.sets import SETS, make_sets
from benchmarks.video.targets import TIMES_TORCHCODEC, targets
from benchmarks.video.workload import VideoWorkload
from benchmarks.workload import WORKERS
from torchdali.media.video import index_store


def _cases_of(name):
    threads = by_torchcodec.CUDA_THREADS
    return {
        name: [partial(loaders.loading, name=name)],
        f"{name}-workers": [partial(loaders.loading, name=name, workers=WORKERS)],
        f"{name}-torchcodec-cpu": [partial(by_torchcodec.on_cpu, name=name)],
        f"{name}-torchcodec-cuda": [
            partial(by_torchcodec.on_cuda, name=name, threads=count) for count in threads
        ],
        f"{name}-pyav": [partial(peers.pyav, name=name)],
        f"{name}-dali": [partial(peers.dali, name=name)],
        f"{name}-indexing": [partial(loaders.indexing, name=name)],
    }


COMPARISON = [
    case for name in TIMES_TORCHCODEC for case in _cases_of(name) if "indexing" not in case
] + [f"{name}-indexing" for name in ("h264", "av1", "open-gop")]
# These use the set "h264".
_OTHERS = {
    "soak": [loaders.soak],
    "sliding": [loaders.sliding],
    "labels": [with_labels.in_the_loop, with_labels.in_workers],
    "index": [loaders.keep_large_index, loaders.first_batch],
    "python-feeding": [partial(peers.python_feeding, threads=7)],
}
CASES = {key: case for name in SETS for key, case in _cases_of(name).items()} | _OTHERS


def _sets_for(cases):
    wanted = {*cases, "h264"} if _OTHERS.keys() & cases else cases
    return [name for name in SETS if _cases_of(name).keys() & wanted]


def main():
    data, default = "an H.264 MP4 of about 300 frames", "videos/mmaction_test.mp4"
    parser = runner.parser_for("benchmarks.video", CASES, data, default, COMPARISON)
    parser.add_argument("--seconds", type=float, default=2.0, help="the least that one run takes")
    parser.add_argument("--encoded", type=Path, help="a folder that keeps the encoded videos")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # The search path for libraries can be set only for a new process.
        if environment := by_torchcodec.environment_with_ffmpeg(Path(scratch)):
            command = [sys.executable, "-m", "benchmarks.video", *sys.argv[1:]]
            return subprocess.call(command, env=environment)
        source = arguments.data.absolute()
        workload = VideoWorkload(Path(scratch), source, arguments.runs, arguments.seconds)
        index_store.cache_folder = lambda: workload.root / "cache"
        make_sets(
            workload, _sets_for(arguments.only), arguments.encoded or workload.root / "encoded"
        )
        results = runner.run_cases(CASES, workload, arguments)
    return 0 if report(results, targets(results), "clips") else 1


if __name__ == "__main__":
    raise SystemExit(main())
