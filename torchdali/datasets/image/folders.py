"""`ImageFolder` and `ImageList`, which outside our loader are ordinary torchvision datasets."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torchvision
from PIL import Image
from torchvision import datasets
from torchvision.datasets.folder import default_loader

from torchdali.core.draws import Ints
from torchdali.core.fetch_context import labelled
from torchdali.core.plurals import counted
from torchdali.core.secrets import censor, local_path, shown
from torchdali.datasets.image.packed_list import PackedList
from torchdali.datasets.image.tabular import Tabular
from torchdali.datasets.image.unaltered import is_torchvisions
from torchdali.media.image.encoded import EncodedImage

StrPath = str | os.PathLike[str]

_LISTS = "samples", "targets"


def load_upright(path: StrPath) -> Image.Image:
    """Open an image as RGB, turned as its EXIF orientation says."""
    return EncodedImage(path, exif_transpose=True).decode()


def samples_of(dataset: Any) -> Any:
    """`dataset.samples`, or what stands in for it in an `ImageList` that has not made it."""
    own = vars(dataset)
    if "samples" in own or (packed := own.get("_packed_list")) is None:
        return dataset.samples
    return vars(packed).get("samples", packed)  # a shallow copy may have made the list


def labelled_sample(dataset: Any, index: int) -> tuple[Any, Any]:
    """Get a sample as torchvision does, but let the transform see the target too."""
    path, given = samples_of(dataset)[index]
    try:
        change, image = dataset.target_transform, dataset.loader(path)
    except Exception as error:
        censor(error)
        raise
    target = functools.cache(lambda: given if change is None else change(given))
    with labelled(target):
        image = image if dataset.transform is None else dataset.transform(image)
    return image, target()


class ImageFolder(datasets.ImageFolder):
    """A dataset of `(image, class id)` from a folder that has a subfolder for each class.

    It is torchvision's `ImageFolder` with one more argument, and its transform can also depend on
    the target, as `transforms.Rotate` may. torchvision's own class is as fast under our loader.

    Args:
        root: The folder of class folders.
        transform: The transform that is applied to each RGB image.
        target_transform: A function that is applied to each target.
        loader: The function that opens a path. The default one gives an RGB PIL image.
        is_valid_file: A function that says which paths are samples. By default their extensions
            decide.
        allow_empty: Whether a class folder may have no images.
        exif_transpose: Whether to turn each image upright, as its EXIF orientation says.

    Raises:
        FileNotFoundError: If `root` has no class folders, or one is empty without `allow_empty`.
        ValueError: If `exif_transpose` is given with a `loader` of your own.

    Example:
        >>> photos = td.datasets.ImageFolder("train", exif_transpose=True)
        >>> len(photos), photos.classes
        (12, ['class0', 'class1', 'class2'])
    """

    def __init__(
        self,
        root: StrPath,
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
        try:
            super().__init__(root, transform, target_transform, loader, is_valid_file, allow_empty)
        except OSError as error:
            censor(error)
            raise

    __getitem__ = labelled_sample


class ImageList(datasets.VisionDataset, Tabular):
    """A dataset of `(image, label)` from a list of paths and a list of labels.

    The paths are packed to save memory. The lists `samples` and `targets` are made at their first
    use, and take several times as much.

    Args:
        paths: The image files. They may come from a generator.
        labels: A label of any kind for each path, in the same order. By default a file's label is
            its index.
        transform: The transform that is applied to each RGB image.
        target_transform: A function that is applied to each target.
        root: The folder that relative paths are in.
        exif_transpose: Whether to turn each image upright, as its EXIF orientation says.

    Raises:
        TypeError: If `paths` is a single path, or `labels` is a dict.
        ValueError: If there are not as many labels as paths.

    Example:
        >>> image, label = td.datasets.ImageList(["photo.jpg"], [{"price": 3.5}])[0]
        >>> image.size, label
        ((64, 48), {'price': 3.5})
    """

    def __init__(
        self,
        paths: Iterable[StrPath],
        labels: Iterable[Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        root: StrPath | None = None,
        exif_transpose: bool = False,
    ) -> None:
        if isinstance(paths, (str, os.PathLike)):
            raise TypeError(
                f"ImageList takes a list of paths, not the one path {local_path(paths)!r}. "
                "For a folder of class folders, use ImageFolder."
            )
        if isinstance(labels, Mapping):
            raise TypeError("ImageList takes labels in order. Pass [labels[p] for p in paths].")
        super().__init__(root, transform=transform, target_transform=target_transform)
        packed = PackedList(paths, labels, self.root)
        if len(packed.labels) != len(packed):
            raise ValueError(
                f"ImageList got {counted(len(packed), 'path')} and "
                f"{counted(len(packed.labels), 'label')}. Give one label a path, in the same order."
            )
        if all(getattr(type(self), name) is getattr(ImageList, name) for name in _LISTS):
            self._packed_list = packed
            for name in _LISTS:
                self.__dict__.pop(name, None)
        else:  # a subclass has its own property or default
            self.targets, self.samples = packed.targets, packed.samples
        self.applies_exif = exif_transpose
        self.loader = load_upright if exif_transpose else default_loader

    @functools.cached_property
    def samples(self) -> list[tuple[str, Any]]:
        """The list of `(path, label)`, as in torchvision's `ImageFolder`.

        Example:
            >>> td.datasets.ImageList(["photo.jpg"], ["cat"]).samples
            [('photo.jpg', 'cat')]
        """
        return self._packed_list.samples

    @functools.cached_property
    def targets(self) -> list[Any]:
        """The list of labels, before `target_transform`.

        Example:
            >>> td.datasets.ImageList(["photo.jpg"], ["cat"]).targets
            ['cat']
        """
        return self._packed_list.targets

    __getitem__ = labelled_sample

    def __len__(self) -> int:
        return len(samples_of(self))

    def __repr__(self) -> str:
        return shown(super().__repr__())

    def is_tabular(self) -> bool:
        """A subclass, or a list that has been changed, is treated as torchvision's datasets are."""
        return (
            type(self) is ImageList
            and isinstance(samples_of(self), PackedList)
            and self.loader is (load_upright if self.applies_exif else default_loader)
            and all(map(is_torchvisions, (default_loader, datasets.folder.pil_loader)))
            and torchvision.get_image_backend() == "PIL"
        )

    def image_rows(self, indices: Ints) -> tuple[list[Any], list[str], Sequence[Any]]:
        """Return the files, the names and the labels of those samples."""
        paths, labels = self._packed_list.rows(indices)
        return paths, paths, labels
