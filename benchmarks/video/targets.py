"""The speed and memory targets for video."""

from functools import partial

from benchmarks.report import against, median
from benchmarks.video.with_labels import PER_FRAME
from benchmarks.workload import WORKERS

TIMES_TORCHCODEC = {"h264": 2, "xvid": 1.4, "vp9": 2, "av1": 1, "open-gop": 3, "hevc": 2}


def targets(results):
    ratio = partial(against, results)

    def figure(name, field):
        return lambda: median(results[name], field)

    def gained(field):
        return results["soak"][-1][field] - results["soak"][0][field]

    for name, times in TIMES_TORCHCODEC.items():
        ours = f"{name}, torchdali"
        yield f"{name} / torchcodec", ratio(ours, f"{name}, torchcodec*"), times, False
        # Runs of one case differ by a few percent.
        kept = ratio(f"{ours}, {WORKERS} workers", ours)
        yield f"{name} with {WORKERS} workers / without", kept, 0.95, False
    for name in "h264", "open-gop":
        yield f"{name}, cores busy", figure(f"{name}, torchdali", "cores"), 4, True
    for name in "av1", "open-gop":
        yield f"time to index {name} / h264", ratio("indexing h264", f"indexing {name}"), 3, True
    yield "h264 / DALI", ratio("h264, torchdali", "h264, DALI"), 7, False
    for name, times in ("h264", 3), ("720p", 3), ("30-sizes", 2):
        faster = ratio(f"{name}, torchdali", f"{name}, [PD]*")
        yield f"{name} / the faster of PyAV and DALI", faster, times, False
    offered = ratio(f"h264, torchdali, {WORKERS} workers", "h264, PyAV")
    yield f"h264 with {WORKERS} workers / PyAV", offered, 4, False
    yield "decodes a packet", figure("sliding, a video a batch", "decodes a packet"), 1.1, True
    for name, plain in PER_FRAME.items():
        kept = ratio(f"labels, {name}", f"labels, {plain}")
        yield f"rate with {name} / with {plain}", kept, 0.95, False
    yield "seconds to the first batch", figure("first batch", "seconds"), 5, True
    yield "MB of host memory for it", figure("first batch", "host MB"), 1000, True
    for field, bound in (("host MB", 50), ("GPU MB", 50), ("files", 16)):
        yield f"{field} gained from clip 2,000 to 20,000", partial(gained, field), bound, True
