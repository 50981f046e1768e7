"""Makes the dataset that `torchdali preview` or `torchdali bench` loads from a folder."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.datasets.folder import is_image_file

from torchdali.core.errors import UsageError
from torchdali.datasets import CocoDetection, ImageList, VideoFolder
from torchdali.datasets.image.coco import Size
from torchdali.datasets.image.coco_file import has_outline
from torchdali.io.walk import walk
from torchdali.media.video.names import is_video_file

Names = dict[Any, str]  # of the labels


def videos_and_images(root: str) -> tuple[list[str], list[str]]:
    """Their paths within the folder, at any depth."""
    files = [below + name for below, names in walk(root) for name in names]
    return list(filter(is_video_file, files)), list(filter(is_image_file, files))


def from_folders(
    root: Path, transform: Callable[..., Any], most: tuple[int, int], clip_len: int, stride: int
) -> tuple[Any, Names]:
    """At most so many images, or so many videos, so that a large folder is not indexed."""
    videos, images = videos_and_images(str(root))
    # Videos often have a thumbnail each.
    files = max(videos, images, key=len)
    if not files:
        raise UsageError(f"{root} holds no image or video. Pass a folder of class folders.")
    # A file outside the class folders goes by its own name.
    tops = {file: (os.sep not in file, file.split(os.sep)[0]) for file in files}
    ids = {top: number for number, top in enumerate(sorted(set(tops.values())))}
    chosen = random.sample(files, min(most[files is videos], len(files)))
    paths, labels = [root / file for file in chosen], [ids[tops[file]] for file in chosen]
    names = {number: name for (_, name), number in ids.items()}
    if files is images:
        return ImageList(paths, labels, transform), names
    options: dict[str, Any] = {"sampling": "random", "labels": labels, "transform": transform}
    return VideoFolder(paths, clip_len, stride, **options), names


class _WholeCoco(CocoDetection):
    """A COCO dataset that also gives the masks and keypoints of any image that has them."""

    def _target(self, image_id: Any, annotations: list[Any], size: Size) -> dict[str, Any]:
        target = super()._target(image_id, annotations, size)
        outlined = [has_outline(one.get("segmentation")) for one in annotations]
        if any(outlined):
            masks = torch.zeros((len(annotations), *size), dtype=torch.uint8)
            own = [one for one, has in zip(annotations, outlined, strict=True) if has]
            masks[torch.tensor(outlined)] = self._masks(own, size)
            target["masks"] = tv_tensors.Mask(masks)
        lists = (one.get("keypoints") or () for one in annotations)
        triples = (zip(one[::3], one[1::3], one[2::3], strict=False) for one in lists)
        points = [(float(x), float(y)) for own in triples for x, y, labelled in own if labelled]
        if points and hasattr(tv_tensors, "KeyPoints"):  # from torchvision 0.23
            target["keypoints"] = tv_tensors.KeyPoints(points, canvas_size=size)
        return target


def from_coco(
    root: Path, file: Path, transform: Callable[..., Any], count: int
) -> tuple[Any, Names]:
    dataset = _WholeCoco(root, file, transforms=transform)
    annotated = [one for one in dataset.ids if dataset.coco.imgToAnns.get(one)]
    if not annotated:
        raise UsageError(f"{file} annotates no image. Leave --coco out to see the images alone.")
    dataset.ids = random.sample(annotated, min(count, len(annotated)))
    return dataset, {key: str(one.get("name", key)) for key, one in dataset.coco.cats.items()}
