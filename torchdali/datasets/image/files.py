"""Recognising datasets whose samples are known to be (transform(image file), target).

Such a dataset can answer a batch of indices with paths, so that nothing is opened in Python.
One that holds its pixels in memory answers with those.
"""

from __future__ import annotations

import array
import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torchvision
from torch.utils.data import ConcatDataset, Subset
from torchvision import datasets
from torchvision.datasets.vision import StandardTransform

from torchdali.core.draws import Ints
from torchdali.core.plurals import counted
from torchdali.datasets.image.folders import labelled_sample, load_upright, samples_of
from torchdali.datasets.image.in_memory import StoredImages, stored_images
from torchdali.datasets.image.tabular import Tabular
from torchdali.datasets.image.unaltered import defined_in, is_torchvisions
from torchdali.pipeline.form import DECODED, Form
from torchdali.pipeline.stored import StoredRows

# These take a path and a target from `samples`.
_LISTED = datasets.DatasetFolder.__getitem__, labelled_sample
# Their `__getitem__` passes one path to `loader`, and the result to `transform` alone.
_SINGLE_IMAGE = (
    "CLEVRClassification DTD FGVCAircraft Flickr30k Flickr8k Flowers102 Food101 INaturalist "
    "Imagenette LFWPeople Places365 RenderedSST2 SBU SUN397 StanfordCars"
).split()
_GETTERS = {
    getattr(datasets, name).__getitem__ for name in _SINGLE_IMAGE if hasattr(datasets, name)
}


@dataclass
class Selection:
    """The samples of a batch that one underlying dataset holds."""

    folder: DatasetView
    rows: Ints  # their places in the batch
    sources: Any  # paths, parts of files, or `StoredRows`
    names: Sequence[str]
    targets: Sequence[Any]


class Folder:
    """One dataset of files."""

    form = DECODED

    def __init__(self, dataset: Any, loader_name: str) -> None:
        self.exif_transpose = getattr(dataset, loader_name) is load_upright
        # The dataset's own `__getitem__`, on a copy with nothing to load, gives path and target.
        self._view = copy.copy(dataset)
        setattr(self._view, loader_name, os.fsdecode)
        self.transform = dataset.transform
        self.transforms_targets = dataset.target_transform is not None
        self._view.transform = None
        if isinstance(dataset, datasets.Places365):
            joint = dataset.transforms or StandardTransform()
            self.transform = joint.transform
            self._view.transforms = StandardTransform(None, joint.target_transform)

    def folders(self) -> Iterator[DatasetView]:
        yield self

    def select(self, indices: Ints, rows: Ints) -> Iterator[Selection]:
        view = self._view
        listed = type(view).__getitem__ in _LISTED
        samples = samples_of(view) if listed and view.target_transform is None else view
        chosen = list(map(samples.__getitem__, indices.tolist()))
        paths, targets = [path for path, _ in chosen], [target for _, target in chosen]
        names = paths if set(map(type, paths)) == {str} else list(map(os.fsdecode, paths))
        yield Selection(self, rows, names, names, targets)


class TabularFiles:
    """One of our datasets that has its files in columns."""

    form = DECODED

    def __init__(self, dataset: Tabular) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self.exif_transpose = dataset.applies_exif
        self.transform = dataset.transform
        self._change = dataset.target_transform
        self.transforms_targets = self._change is not None

    def folders(self) -> Iterator[DatasetView]:
        yield self

    def select(self, indices: Ints, rows: Ints) -> Iterator[Selection]:
        sources, names, targets = self._dataset.image_rows(_from_zero(indices, self._length))
        targets = targets if self._change is None else list(map(self._change, targets))
        yield Selection(self, rows, sources, names, targets)


class InMemory:
    """One of torchvision's datasets that holds its pixels in an array."""

    exif_transpose = False

    def __init__(self, dataset: Any, stored: StoredImages) -> None:
        self._dataset = copy.copy(dataset)  # which keeps the labels that belong to these pixels
        self._stored = stored
        self._name = f"an image of {type(dataset).__name__}"
        self.form = Form("pil", torch.uint8, stored.pixels.shape[-1])
        self.transform = dataset.transform
        self._change = dataset.target_transform
        self.transforms_targets = self._change is not None

    def folders(self) -> Iterator[DatasetView]:
        yield self

    def select(self, indices: Ints, rows: Ints) -> Iterator[Selection]:
        array, labels = self._stored
        pixels = StoredRows(array, _from_zero(indices, len(array)))
        targets = labels(self._dataset, indices)
        targets = targets if self._change is None else list(map(self._change, targets))
        yield Selection(self, rows, pixels, [self._name] * len(pixels), targets)


def as_indices(indices: Any) -> Ints:
    """Raises TypeError for floats and strings, as a list does. NumPy would convert them."""
    listed = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    return np.frombuffer(array.array("q", listed), np.int64)


def _from_zero(indices: Ints, length: int) -> Ints:
    if indices.min() < -length or indices.max() >= length:
        raise IndexError(
            f"the sampler gave an index outside a dataset of {counted(length, 'sample')}"
        )
    return indices % length


class _Chosen:
    """The files of a `Subset`."""

    def __init__(self, files: Files, indices: Any) -> None:
        self._files = files
        self._indices = indices

    def folders(self) -> Iterator[DatasetView]:
        return self._files.folders()

    def select(self, indices: Ints, rows: Ints) -> Iterator[Selection]:
        inner = list(map(self._indices.__getitem__, indices.tolist()))
        return self._files.select(as_indices(inner), rows)


class _Joined:
    """The files of a `ConcatDataset`."""

    def __init__(self, parts: list[Files], ends: list[int]) -> None:
        self._parts = parts
        self._starts = np.array([0, *ends])

    def folders(self) -> Iterator[DatasetView]:
        return (folder for part in self._parts for folder in part.folders())

    def select(self, indices: Ints, rows: Ints) -> Iterator[Selection]:
        indices = _from_zero(indices, self._starts[-1])
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            yield from self._parts[owner].select(indices[own] - self._starts[owner], rows[own])


DatasetView = Folder | TabularFiles | InMemory  # of one dataset, beneath any wrappers
Files = DatasetView | _Chosen | _Joined


def _behaves_as(dataset: Any, kind: type) -> bool:
    for name in ("__getitem__", "__getitems__"):
        method = getattr(type(dataset), name, None)
        if method is not getattr(kind, name, None):
            return False
        if method is not None and defined_in(method) != kind.__module__:
            return False
    return True


def _loads_as_rgb(loader: Any) -> bool:
    """Whether it is torchvision's own way to Pillow, which a script may have replaced in part."""
    default, by_pillow = datasets.folder.default_loader, datasets.folder.pil_loader
    if loader is default and not is_torchvisions(by_pillow):
        return False
    return loader is load_upright or (loader in (default, by_pillow) and is_torchvisions(loader))


def files_of(dataset: Any) -> Files | None:
    """A view of the dataset as it is now, or None where it may do anything else."""
    if _behaves_as(dataset, Subset):
        inner = files_of(dataset.dataset)
        return inner and _Chosen(inner, dataset.indices)
    if _behaves_as(dataset, ConcatDataset):
        parts = [files for part in dataset.datasets if (files := files_of(part))]
        whole = len(parts) == len(dataset.datasets)
        return _Joined(parts, dataset.cumulative_sizes) if whole else None

    if isinstance(dataset, Tabular) and dataset.is_tabular():
        return TabularFiles(dataset)
    if stored := stored_images(dataset):
        return InMemory(dataset, stored)
    getter = getattr(type(dataset), "__getitem__", None)
    known = getter is labelled_sample or (
        is_torchvisions(getter) and getter in {*_LISTED, *_GETTERS}
    )
    if not known or hasattr(dataset, "__getitems__") or torchvision.get_image_backend() != "PIL":
        return None
    # A property in a subclass could give another value for each sample.
    own = vars(dataset)
    loader_name = "_loader" if "_loader" in own else "loader"
    if any(hasattr(type(dataset), name) for name in ("transform", "target_transform", "loader")):
        return None
    if isinstance(dataset, datasets.Places365):
        if dataset.transforms is not None and type(dataset.transforms) is not StandardTransform:
            return None
    return Folder(dataset, loader_name) if _loads_as_rgb(own.get(loader_name)) else None


def beneath_subsets(dataset: Any, indices: Any) -> tuple[Any, Any]:
    while _behaves_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    return dataset, indices


def inner_datasets(dataset: Any) -> Iterator[Any]:
    """The datasets under any `Subset` and `ConcatDataset`."""
    if isinstance(dataset, Subset):
        yield from inner_datasets(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from inner_datasets(part)
    else:
        yield dataset
