"""The jobs on which the loaders are compared, and how each loader is set up for them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torchvision
from torch.utils import data

import torchdali as td
from benchmarks import dali
from benchmarks.images import recipes
from benchmarks.images.datasets import Cifar, Deferred, Photos, Segmentation, Tokens, folder
from benchmarks.images.file_sets import SETS
from benchmarks.workload import BATCH, WORKERS

# A run takes whole rounds of torch's workers, which last many seconds in large batches.
_TORCHS_BATCH = 32
_FEW_WORKERS = 8
# Where DALI decodes on the CPU, it gains from all the cores.
_ALL_CORES = (16, 0.75), (24, 0.75)


class Job(NamedTuple):
    """Each function takes the folder of files, and that of DALI one of its settings too."""

    title: str
    ours: Callable
    torch: Callable | None = None
    dali: Callable | None = None
    dali_settings: tuple = _ALL_CORES
    files: str = "photos"


def _loader(kind, make, batch, workers, root, **options):
    """A small set is drawn from without end, since its epochs would be over in a few batches."""
    dataset = make(root)
    sampler = data.RandomSampler(dataset, num_samples=1 << 30 if len(dataset) < 10_000 else None)
    options |= {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": True}
    return kind(dataset, batch, sampler=sampler, **options)


def _ours(make, batch=BATCH, workers=0, **options):
    return partial(_loader, td.DataLoader, make, batch, workers, **options)


def _torchs(make, batch=_TORCHS_BATCH, workers=WORKERS, **options):
    return partial(_loader, data.DataLoader, make, batch, workers, **options)


def _both(*settings):
    return _ours(*settings), _torchs(*settings)


def _format(name, title, *dalis):
    return Job(title, _ours(folder), _torchs(folder), *dalis, files=name)


def _timm_ours(root):
    from timm.data import Mixup, create_transform

    dataset = partial(folder, transform=lambda: create_transform(224, **recipes.TIMM))
    mixup = Mixup(**recipes.MIXUP)
    return _ours(dataset, drop_last=True, batch_transform=lambda batch: mixup(*batch))(root)


def _timm_own(root):
    """torch's loader under timm's prefetcher, which normalises and erases on the GPU."""
    from timm.data import FastCollateMixup, create_loader

    options = {"num_workers": WORKERS, "collate_fn": FastCollateMixup(**recipes.MIXUP)}
    dataset = torchvision.datasets.ImageFolder(root)
    return create_loader(
        dataset, (3, 224, 224), _TORCHS_BATCH, pin_memory=True, **options, **recipes.TIMM
    )


def _lowered_dino(root):
    recipes.register_lowerings()
    return _dino(root)


def _coco_ours(root):
    return td.datasets.CocoDetection(root, root.with_name("boxes.json"), transforms=recipes.ssd())


def _coco_torchs(root):
    file, datasets = root.with_name("boxes.json"), torchvision.datasets
    plain = datasets.CocoDetection(root, file, transforms=recipes.ssd())
    return datasets.wrap_dataset_for_transforms_v2(plain)


def _dali_pairs(root, *setting):
    pairs = Segmentation(root)
    return dali.pairs(pairs.images, pairs.masks, *setting, 64)


_trivial = partial(folder, transform=recipes.trivial)
_dino = partial(folder, transform=recipes.MultiCrop)

JOBS = {
    "jpeg": Job("JPEG", _ours(folder), _torchs(folder), dali.batches, dali.SETTINGS),
    "batch-32": Job(
        "JPEG, in batches of 32",
        _ours(folder, 32),
        _torchs(folder, 32),
        partial(dali.batches, batch=32),
        ((4, 0.9), (12, 0.75)),
    ),
    "mixed": _format("mixed", "JPEG with 10% progressive and 5% PNG", dali.batches),
    "progressive": _format("progressive", "Progressive JPEG", dali.batches),
    "png": _format("png", "PNG", dali.batches),
    "webp": _format("webp", "WebP", dali.batches),
    "some-webp": _format("some-webp", "JPEG with 5% WebP", dali.batches),
    "tiff": _format("tiff", "TIFF with LZW", dali.batches),
    "bmp": _format("bmp", "BMP", dali.batches),
    "gif": _format("gif", "GIF"),
    "avif": _format("avif", "AVIF"),
    "trivial": Job(
        "TrivialAugmentWide",
        _ours(_trivial),
        _torchs(_trivial),
        partial(dali.batches, trivial=True),
        ((4, 1.0), (8, 0.9), (12, 0.75)),
    ),
    "timm": Job("timm's recipe", _timm_ours, _timm_own),
    "open": Job(
        "Your dataset with `Image.open`", _ours(Photos, BATCH, _FEW_WORKERS), _torchs(Photos)
    ),
    "defer": Job("The same with `td.defer`", _ours(Deferred, BATCH, _FEW_WORKERS)),
    "numpy": Job(
        "The same with `np.array(image)`",
        *_both(partial(Photos, transform=recipes.with_numpy), 64, WORKERS),
    ),
    "segmentation": Job(
        "Segmentation", *_both(Segmentation, 64, WORKERS), _dali_pairs, files="segmentation"
    ),
    "dino": Job("DINO's multi-crop", _ours(_dino, 64, WORKERS), _torchs(_dino, 8)),
    "dino-lowered": Job("The same with `register_lowering`", _ours(_lowered_dino, 64)),
    "ssd": Job(
        "SSD detection",
        _ours(_coco_ours, 32, WORKERS, collate_fn=recipes.stack_images),
        _torchs(_coco_torchs, 8, collate_fn=recipes.stack_images),
    ),
    "cifar": Job("CIFAR10", *_both(Cifar, BATCH, WORKERS)),
    "cifar-128": Job("CIFAR10, in batches of 128", *_both(Cifar, 128, WORKERS)),
    "tokens": Job("Text, with no images", *_both(Tokens, 64, _FEW_WORKERS)),
}
if "avif" not in SETS:
    del JOBS["avif"]
