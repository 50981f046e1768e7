"""A dataset for detection and instance segmentation, with annotations in COCO's format."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torchvision import datasets, tv_tensors
from torchvision.datasets.vision import StandardTransform

from torchdali.core.errors import AnnotationError
from torchdali.core.secrets import shown
from torchdali.datasets.deferred import defer
from torchdali.datasets.image.coco_file import read_coco
from torchdali.datasets.image.coco_masks import paint
from torchdali.datasets.image.folders import StrPath
from torchdali.media.image.encoded import EncodedImage

_DEFAULT_KEYS = "image_id", "boxes", "labels"
_COPIED_KEYS = "segmentation", "area", "iscrowd", "bbox", "category_id"
_KEYS = "image_id", "boxes", "masks", "labels", *_COPIED_KEYS

Size = tuple[int, int]  # height and width


class CocoDetection(datasets.CocoDetection):
    """A dataset for detection and instance segmentation, with annotations in COCO's format.

    A sample is `(image, target)`, as from torchvision's class after
    `wrap_dataset_for_transforms_v2`, so do not wrap it. The target is a dict, which has
    `"image_id"` alone for an image without annotations. It needs the `coco` extra.

    Args:
        root: The folder of the images.
        annFile: The JSON file of the annotations.
        transform: A transform of the image alone.
        target_transform: A function of the target alone.
        transforms: A v2 transform of the image and the target together, in place of those two.
        target_keys: The keys of the target, by default `"image_id"`, `"boxes"` and `"labels"`. The
            others are `"masks"`, `"bbox"`, `"category_id"`, `"segmentation"`, `"area"` and
            `"iscrowd"`. Pass a list of them, or `"all"`.

    Attributes:
        ids: The sorted ids of the images. Assign a shorter list to leave some out.
        coco: The `COCO` object of pycocotools.

    Raises:
        AnnotationError: If the annotations are not valid, or lack what `target_keys` needs.
        ValueError: If a key is not known, or `transforms` is given with one of the other two.

    Example:
        >>> coco = td.datasets.CocoDetection("coco", "instances.json", transforms=v2.ToImage())
        >>> images, targets = next(iter(td.DataLoader(coco, 2, collate_fn=td.list_collate)))
        >>> list(targets[0])
        ['image_id', 'boxes', 'labels']
    """

    def __init__(
        self,
        root: StrPath,
        annFile: StrPath,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        *,
        target_keys: str | Collection[str] | None = None,
    ) -> None:
        datasets.VisionDataset.__init__(self, root, transforms, transform, target_transform)
        self._keys = _chosen_keys(target_keys)
        self._file = os.fsdecode(annFile)
        self.coco = read_coco(self._file, self._keys)
        self.ids = sorted(self.coco.imgs)

    @property
    def transforms(self) -> Any:
        """The transform of the image and the target together. Assign to it to change it.

        Example:
            >>> coco = td.datasets.CocoDetection("coco", "instances.json")
            >>> coco.transforms = v2.Resize((32, 32))
            >>> coco[0][0].size
            (32, 32)
        """
        return self._transforms

    @transforms.setter
    def transforms(self, transforms: Any) -> None:
        # The loader looks at deferred attributes for its plan, and to restart persistent workers.
        self._transforms = transforms
        self._deferred_part = _part_with_image(transforms)
        self._deferred = defer(self._deferred_part)

    def __repr__(self) -> str:
        return shown(super().__repr__())

    def __getitem__(self, index: int) -> Any:
        image_id, transforms = self.ids[index], self._transforms
        path = os.path.join(self.root, self.coco.imgs[image_id]["file_name"])
        image = EncodedImage.unread(os.path.join(os.getcwd(), path), False, path)
        target = {"image_id": image_id}
        if annotations := self.coco.imgToAnns.get(image_id):
            # The size in the annotations is often that of another copy of the image.
            target = self._target(image_id, annotations, (image.height, image.width))

        if self._deferred_part is not _part_with_image(transforms):
            self.transforms = transforms
        if transforms is None:
            return self._deferred(image), target
        if type(transforms) is not StandardTransform:
            return self._deferred(image, target)
        image, change = self._deferred(image), transforms.target_transform
        return image, target if change is None else change(target)

    def _target(self, image_id: Any, annotations: list[Any], size: Size) -> dict[str, Any]:
        target: dict[str, Any] = {}
        for key in self._keys:
            if key == "image_id":
                target[key] = image_id
            elif key == "boxes":
                target[key] = _boxes([one["bbox"] for one in annotations], size)
            elif key == "masks":
                target[key] = self._masks(annotations, size)
            elif key == "labels":
                target[key] = torch.tensor(
                    [one["category_id"] for one in annotations], device="cpu"
                )
            else:
                target[key] = [one[key] for one in annotations]
        return target

    def _masks(self, annotations: list[Any], size: Size) -> tv_tensors.Mask:
        masks = np.zeros((len(annotations), *size), np.uint8)
        for mask, annotation in zip(masks, annotations, strict=True):
            try:
                paint(mask, annotation["segmentation"])
            except (MemoryError, Warning):
                raise
            except Exception as error:  # pycocotools raises the base class too
                cause = f"the segmentation of annotation {annotation['id']!r} is unusable ({error})"
                remedy = (
                    "Give it polygons of three points or more, or run lengths that fill its "
                    'image, or leave "masks" out of target_keys.'
                )
                raise AnnotationError(self._file, cause, remedy=remedy) from error
        return tv_tensors.Mask(torch.from_numpy(masks), device="cpu")


def _chosen_keys(target_keys: str | Collection[str] | None) -> tuple[str, ...]:
    if target_keys is None:
        return _DEFAULT_KEYS
    if target_keys == "all":
        return _KEYS
    if not isinstance(target_keys, Collection) or any(key not in _KEYS for key in target_keys):
        raise ValueError(
            f'target_keys must be None, "all" or a list of some of {", ".join(_KEYS)}, '
            f"not {target_keys!r}."
        )
    return tuple(key for key in _KEYS if key in target_keys)


def _part_with_image(transforms: Any) -> Any:
    return transforms.transform if type(transforms) is StandardTransform else transforms


def _boxes(rows: list[list[float]], size: Size) -> tv_tensors.BoundingBoxes:
    corners = torch.tensor(rows, device="cpu")
    values = corners.numpy()
    values[:, 2:] += values[:, :2]
    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size, device="cpu")
