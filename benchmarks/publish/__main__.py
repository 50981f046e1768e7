"""Rewrites the tables of docs/benchmarks.md, and docs/benchmarks.svg."""

import re

from benchmarks.images.jobs import JOBS
from benchmarks.publish import chart
from benchmarks.publish.figures import RESULTS, Run
from benchmarks.publish.tables import table
from benchmarks.video.sets import SETS
from benchmarks.workload import WORKERS

PAGE = RESULTS.parents[1] / "docs/benchmarks.md"
CHART = PAGE.with_suffix(".svg")
_IMAGE_PEERS = {"DALI": "DALI *", "torch": "torch"}
_VIDEO_PEERS = {"torchcodec, CUDA": "torchcodec, CUDA*", "torchcodec, CPU": "torchcodec, CPU"}
_VIDEO_PEERS |= {"DALI": "DALI", "PyAV": "PyAV"}


def page(text, images, video):
    """With each table between the comments that name it."""
    jobs, sets = ({name: one.title for name, one in kind.items()} for kind in (JOBS, SETS))
    with_workers = {f"{WORKERS} workers": f"torchdali, {WORKERS} workers"}
    tables = {
        "images": table(images, jobs, _IMAGE_PEERS, {}),
        "video": table(video, sets, _VIDEO_PEERS, with_workers),
    }
    between = re.compile(r"(<!-- (\w+)\.json -->).*?(<!-- end -->)", re.DOTALL)
    return between.sub(lambda one: f"{one[1]}\n\n{tables[one[2]]}\n\n{one[3]}", text)


def picture(images, video):
    def bars(run, case, peers):
        rates = {label: run.rate(case, loader) for label, loader in peers.items()}
        return {"torchdali": run.rate(case, "torchdali")} | {k: v for k, v in rates.items() if v}

    of_video = {"torchcodec": "torchcodec*", "PyAV": "PyAV", "DALI": "DALI"}
    return chart.draw(
        {
            "ImageFolder of JPEGs, images/s": bars(images, "jpeg", _IMAGE_PEERS),
            "PNG, images/s": bars(images, "png", _IMAGE_PEERS),
            "Your own dataset, unedited, images/s": bars(images, "open", _IMAGE_PEERS),
            "DINO's multi-crop, unedited, samples/s": bars(images, "dino", _IMAGE_PEERS),
            "H.264 video, clips/s": bars(video, "h264", of_video),
            "XviD video, as in UCF101, clips/s": bars(video, "xvid", of_video),
        }
    )


def stored_runs():
    return Run(RESULTS / "images.json"), Run(RESULTS / "video.json")


if __name__ == "__main__":
    runs = stored_runs()
    PAGE.write_text(page(PAGE.read_text(encoding="utf-8"), *runs), encoding="utf-8")
    CHART.write_text(picture(*runs), encoding="utf-8")
