"""Our own datasets of image files. Outside our loader they are ordinary torchvision datasets."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from PIL import Image
from torchvision import datasets
from torchvision.datasets.folder import default_loader

from torchdali.core.pending import labelled
from torchdali.media.encoded import EncodedImage

Path = str | os.PathLike[str]


def load_upright(path: Path) -> Image.Image:
    return EncodedImage(path, exif_transpose=True)._decode()


def labelled_sample(dataset: Any, index: int) -> tuple[Any, Any]:
    """torchvision's `__getitem__`, in which the transform can also see the target."""
    path, given = dataset.samples[index]
    change, image = dataset.target_transform, dataset.loader(path)
    target = functools.cache(lambda: given if change is None else change(given))
    with labelled(target):
        image = image if dataset.transform is None else dataset.transform(image)
    return image, target()


class ImageFolder(datasets.ImageFolder):
    """torchvision's `ImageFolder`, which can also apply each file's EXIF orientation."""

    def __init__(
        self,
        root: Path,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        exif_transpose: bool = False,
    ) -> None:
        if exif_transpose and loader is not default_loader:
            raise ValueError(
                "exif_transpose=True needs the default loader. Leave `loader` out, or call "
                "PIL.ImageOps.exif_transpose in yours."
            )
        loader = load_upright if exif_transpose else loader
        super().__init__(root, transform, target_transform, loader, is_valid_file, allow_empty)

    __getitem__ = labelled_sample


class ImageList(datasets.VisionDataset):
    """Image files by path, each with a label of any kind. Without labels, a file's is its index."""

    def __init__(
        self,
        paths: Iterable[Path],
        labels: Iterable[Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        root: Path | None = None,
        exif_transpose: bool = False,
    ) -> None:
        if isinstance(paths, (str, os.PathLike)):
            raise TypeError(
                f"ImageList takes a list of paths, not the one path {os.fspath(paths)!r}. "
                "For a folder of class folders, use ImageFolder."
            )
        if isinstance(labels, Mapping):
            raise TypeError("ImageList takes labels in order. Pass [labels[p] for p in paths].")
        super().__init__(root, transform=transform, target_transform=target_transform)
        files = [os.path.join(self.root or "", os.fsdecode(path)) for path in paths]
        self.targets = list(range(len(files)) if labels is None else labels)
        if len(self.targets) != len(files):
            raise ValueError(
                f"ImageList got {len(files)} paths and {len(self.targets)} labels. "
                "Give one label a path, in the same order."
            )
        self.samples = list(zip(files, self.targets, strict=True))
        self.loader = load_upright if exif_transpose else default_loader

    __getitem__ = labelled_sample

    def __len__(self) -> int:
        return len(self.samples)
