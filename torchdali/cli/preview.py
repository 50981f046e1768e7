"""`torchdali preview` saves a sheet of augmented samples with their targets, or one of labels."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor

from torchdali.cli import pictures
from torchdali.cli.folder_data import Names, from_coco, from_folders
from torchdali.cli.overlay import draw_target, scaled
from torchdali.cli.preview_labels import label_sheet
from torchdali.cli.recipes import transform_named
from torchdali.core.errors import UsageError
from torchdali.core.plurals import counted
from torchdali.core.tree import leaves_of
from torchdali.loader.dataloader import DataLoader

_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp"
_SMALLEST, _LARGEST = 96, 320  # of the longest side on the sheet
_MOST_IN_A_ROW = 10


def preview(
    data: Path,
    output: Path | None,
    coco: Path | None,
    recipe: str | None,
    count: int | None,
    seed: int,
    clip_len: int,
    stride: int,
    **labelling: Any,
) -> None:
    """`labelling` has the arguments of `label_sheet`."""
    has_labels = labelling["labels"] is not None
    if not (data.is_dir() or (has_labels and data.is_file())):
        raise UsageError(f"{data} is not a folder. Pass the one that holds the images or videos.")
    if output is None:
        pictures.keep_out_of(data, output := Path("preview.png"))
    if output.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"--out {output} must end in one of {', '.join(_SUFFIXES)}.")
    if has_labels and (coco or recipe):
        raise UsageError("--labels pictures videos as they are. Leave --coco and --transform out.")
    if has_labels:
        label_sheet(data, count=count or 6, seed=seed, **labelling).save(output)
        print(f"The labels are pictured in {output}")
    elif any(labelling[name] for name in ("reader", "settings", "predictions", "frame_rate")):
        raise UsageError("--format, --option, --predictions and --frame-rate need --labels.")
    else:
        _save_samples(data, output, coco, recipe, count or 12, seed, clip_len, stride)


def _save_samples(
    data: Path,
    output: Path,
    coco: Path | None,
    recipe: str | None,
    count: int,
    seed: int,
    clip_len: int,
    stride: int,
) -> None:
    transform = transform_named(recipe or ("ssd" if coco else "train"), boxes=coco is not None)
    # The user's own callables may draw from any of these.
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed % 2**64)
    if coco:
        dataset, names = from_coco(data, coco, transform, count)
    else:
        dataset, names = from_folders(data, transform, (count, count), clip_len, stride)
    normalisation = pictures.normalisation_in(transform)
    cells = [_cell(sample, names, normalisation) for sample in _samples(dataset, count)]
    pictures.arranged(cells, _columns(cells), gap=10).save(output)
    print(f"\n{output} pictures {counted(len(cells), 'sample')}")


def _samples(dataset: Any, count: int) -> Iterator[Any]:
    order = [number % len(dataset) for number in range(count)]
    options: dict[str, Any] = {"collate_fn": list, "on_error": "skip", "max_bad_share": 1}
    loader = DataLoader(dataset, min(count, 16), sampler=order, **options)
    print(loader.explain(), flush=True)
    for batch in loader:
        yield from batch
    for path, cause in {bad["path"]: bad["cause"] for bad in loader.stats()["bad_samples"]}.items():
        print(f"torchdali: {path} is left out: {cause}.", file=sys.stderr)


def _cell(sample: Any, names: Names, normalisation: pictures.Normalisation | None) -> Image.Image:
    views, target = _views(sample, normalisation), sample[1]
    # One scale for all the views, so that differences of size show.
    longest = max(max(view.size) for view in views)
    scale = min(_LARGEST / longest, math.ceil(_SMALLEST / longest))
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC
    views = [view.resize(scaled(view.size, scale), resampling) for view in views]
    if isinstance(target, Mapping):
        for view in views:
            draw_target(view, target, scale, names)
    strip = pictures.arranged(views, _MOST_IN_A_ROW, gap=2)
    return pictures.captioned(strip, _caption(target, names))


def _views(sample: Any, normalisation: pictures.Normalisation | None) -> list[Image.Image]:
    """Every view of a sample, and every frame of a clip."""
    views: list[Image.Image] = []
    is_pair = isinstance(sample, (tuple, list)) and len(sample) == 2
    for image in leaves_of(sample[0], (torch.Tensor, Image.Image)) if is_pair else []:
        pixels = pil_to_tensor(image) if isinstance(image, Image.Image) else image
        if pixels.ndim >= 3 and pixels.shape[-3] <= 4:
            views.extend(pictures.pictures_of(pixels, normalisation))
    if not views:
        raise UsageError(
            "the transform gives nothing to picture. It has to return PIL images or tensors of "
            "[..., C, H, W], and with --coco a pair of those and the target."
        )
    return views


def _caption(target: Any, names: Names) -> str:
    if isinstance(target, Mapping):
        return f"image {target['image_id']}" if "image_id" in target else ""
    return names.get(target, "") if isinstance(target, int) else ""


def _columns(cells: list[Image.Image]) -> int:
    """For a sheet of about 3:2, with a full last row if that is near."""
    count, (width, height) = len(cells), np.max([cell.size for cell in cells], 0)
    ideal = math.sqrt(1.5 * count * height / width)
    return min(range(1, count + 1), key=lambda n: abs(math.log(n / ideal)) + 0.4 * bool(count % n))
