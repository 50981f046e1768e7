"""The speed and memory targets for images."""

from functools import partial

from benchmarks.images.file_sets import SETS
from benchmarks.report import against, median

_TIMES_DALI = {"jpeg": 5, "batch-32": 1.5, "trivial": 3}
_TIMES_DALI |= {"mixed": 3, "progressive": 3, "png": 4, "webp": 1}
_TIMES_TORCH = dict.fromkeys(SETS, 1) | {"jpeg": 9, "segmentation": 8, "timm": 20, "ssd": 8}
_TIMES_TORCH |= dict.fromkeys(("open", "dino", "cifar", "cifar-128"), 10)
_TIMES_TORCH |= dict.fromkeys(("numpy", "tokens"), 0.95)


def _of_the_comparison(results):
    def ratio(name, other):
        return against(results, f"{name}, torchdali", other)

    for peer, bounds in ("DALI", _TIMES_DALI), ("torch", _TIMES_TORCH):
        for name, times in bounds.items():
            pattern = f"{name}, DALI *" if peer == "DALI" else f"{name}, torch"
            yield f"{name} / {peer}", ratio(name, pattern), times, False
    yield "batch-32 / jpeg", ratio("batch-32", "jpeg, torchdali"), 0.8, False
    yield "open / DALI", ratio("open", "jpeg, DALI *"), 1, False
    yield "dino-lowered / torch", ratio("dino-lowered", "dino, torch"), 20, False
    yield "jpeg, images/s", lambda: median(results["jpeg, torchdali"]), 80_000, False
    yield "defer, images/s", lambda: median(results["defer, torchdali"]), 40_000, False


def _of_the_decoders(results):
    ratio = partial(against, results)

    def memory(name, run):
        return results[name][run]["megabytes"]

    def gained(name):
        return memory(name, -1) - memory(name, 0)

    ours, engines, few = "epochs, auto", "epochs, nvjpeg", "photos, batch 256, cuda, on {} cores"
    yield "on 4 cores / DALI", ratio(few.format(4), "jpeg, DALI *"), 4, False
    yield "epochs / DALI without engines", ratio(ours, "DALI (*, 0.0)"), 8, False
    yield "on 2 cores / bare nvJPEG", ratio(few.format(2), "bare nvJPEG"), 0.9, False
    yield "ms of Python a batch", lambda: median(results["Python's time"], "ms"), 0.7, True
    yield "large / nvJPEG", ratio("large, batch 64, cuda", "large, batch 64, nvjpeg"), 1, False
    yield "GPU µs an image", lambda: 1e6 / median(results["kernels alone"]), 12, True
    yield "nvjpeg / bare nvJPEG", ratio(engines, "bare nvJPEG"), 0.9, False
    yield "nvjpeg / DALI", ratio(engines, "jpeg, DALI *"), 1, False
    yield "nvjpeg, cores busy", lambda: median(results[engines], "cores"), 2, True
    yield "nvjpeg / torch", ratio(engines, "jpeg, torch"), 9, False
    trivial, plain = (f"{kind}, batch 256, nvjpeg" for kind in ("trivial", "photos"))
    yield "nvjpeg with TrivialAugmentWide / without", ratio(trivial, plain), 0.9, False
    for name in (ours, engines):
        yield f"{name}, MB beyond the batches", partial(memory, name, -1), 1000, True
        yield f"{name}, MB gained after the first epoch", partial(gained, name), 50, True
        yield f"defer / {name}", ratio(name.replace("epochs", "defer"), name), 0.8, False


def targets(results):
    ratio = partial(against, results)
    yield from _of_the_comparison(results)
    yield from _of_the_decoders(results)
    for model, bound in (("resnet50", 0.97), ("resnet18", 0.96)):
        figure = ratio(f"{model}, auto", f"{model}, on the GPU, for auto")
        yield f"{model} / data on the GPU", figure, bound, False
    yield "resnet18 / DALI", ratio("resnet18, auto", "resnet18, DALI *"), 1, False
    yield "no GPU / torch", ratio("no GPU", "torch, no GPU"), 1, False
    for place in ("first", "middle", "last"):
        yield f"lambda {place} / torch", ratio(f"lambda {place}", "torch"), 1, False
