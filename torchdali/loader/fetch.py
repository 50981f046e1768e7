"""Asking a dataset for a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali.core.draws import image_keys
from torchdali.core.errors import DecodeError
from torchdali.core.pending import Pending, deferring
from torchdali.cuda.work import Group
from torchdali.datasets._files import Files, Folder, Selection, files_of
from torchdali.loader.job import Job, Plain, Slot, Task
from torchdali.loader.prepare import Preparation, Route
from torchdali.media.encoded import EncodedImage
from torchdali.transforms._lower import Chain, lower
from torchdali.transforms._op import DECODED
from torchdali.transforms._trace import Recipe


class FileFetcher:
    """For datasets of image files, with their transforms as they are at construction."""

    def __init__(self, files: Files, route: Route) -> None:
        self._files = files
        self._route = route
        self.chains: dict[Folder, Chain] = {one: lower(one.transform) for one in files.folders()}
        recipes = {one: route.recipe(chain, 0, DECODED) for one, chain in self.chains.items()}
        self._recipes = {one: recipe for one, recipe in recipes.items() if recipe}
        # If the GPU does everything, a batch is a list of paths and needs no worker.
        self.is_native = len(self._recipes) == len(recipes)

    def __call__(self, task: Task) -> Job:
        count = len(task.indices)
        indices = np.fromiter(task.indices, np.int64, count)
        selections = list(self._files.select(indices, np.arange(count))) if count else []
        targets = _in_batch_order(selections, lambda one: one.targets)
        if self.is_native:
            samples = list(zip(map(Slot, range(count)), targets, strict=True))
            return Job(task, samples, list(range(count)), self._groups(task, selections))
        preparation = Preparation(task, self._route)
        for sample in zip(_in_batch_order(selections, self._leaves), targets, strict=True):
            preparation.add(sample)
        return preparation.finish()

    def _leaves(self, selection: Selection) -> list[Pending]:
        chain, exif_transpose = self.chains[selection.folder], selection.folder.exif_transpose
        return [Pending(EncodedImage._unread(p, exif_transpose), chain) for p in selection.paths]

    def _groups(self, task: Task, selections: list[Selection]) -> list[Group]:
        alike: dict[tuple[Recipe, bool], list[Selection]] = {}
        for one in selections:
            alike.setdefault((self._recipes[one.folder], one.folder.exif_transpose), []).append(one)
        groups = []
        for (recipe, exif_transpose), members in alike.items():
            rows = np.sort(np.concatenate([one.rows for one in members]))
            paths = _in_batch_order(members, lambda one: one.paths)
            keys = image_keys(task.key, task.position + rows, 0)
            groups.append(Group(recipe, True, exif_transpose, paths, paths, rows, keys))
        return groups


def _in_batch_order(selections: list[Selection], column: Callable[[Selection], Any]) -> list[Any]:
    values = [value for one in selections for value in column(one)]
    if len(selections) < 2:
        return values
    order = np.argsort(np.concatenate([one.rows for one in selections]))
    return list(map(values.__getitem__, order.tolist()))


@dataclass
class Fetcher:
    """For any dataset. It goes to each worker, and looks at the dataset only once it is there."""

    dataset: Any
    route: Route
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int  # this and `drop_last` are for iterable datasets
    drop_last: bool

    @functools.cached_property
    def files(self) -> FileFetcher | None:
        files = files_of(self.dataset)
        return FileFetcher(files, self.route) if files else None

    def __call__(self, task: Task) -> Job | Plain:
        if self.files:
            return self.files(task)
        with deferring():
            samples = self._samples(task.indices)
        return self.prepare(task, samples)

    def _samples(self, indices: list[Any]) -> list[Any]:
        if self.batched and getattr(self.dataset, "__getitems__", None):
            try:
                return self.dataset.__getitems__(indices)
            except DecodeError:
                pass  # Asking for each sample shows which ones are bad.
        return [self._sample(index) for index in indices]

    def _sample(self, index: Any) -> Any:
        try:
            return self.dataset[index]
        except DecodeError as error:
            return _Failed(error)

    def prepare(self, task: Task, samples: Any) -> Job | Plain:
        # `__getitems__` may give anything that `collate_fn` takes, such as a finished batch.
        if isinstance(samples, (list, tuple)) and len(samples) == len(task.indices):
            preparation = Preparation(task, self.route)
            for sample in samples:
                if isinstance(sample, _Failed):
                    preparation.add_failure(sample.error)
                else:
                    preparation.add(sample)
            if preparation.has_leaves:
                return preparation.finish()
        return Plain(self.collate_fn(samples if self.batched else samples[0]), len(task.indices))


class _Failed:
    def __init__(self, error: DecodeError) -> None:
        self.error = error._detached()


class Stream(Iterator[Job | Plain]):
    """One worker's batches of an iterable dataset. As in torch, it goes on after an exception."""

    def __init__(self, fetcher: Fetcher, key: int, worker: int = 0, workers: int = 1) -> None:
        self._fetcher = fetcher
        self._key = key
        # Workers take turns, so these are the positions that the batches have in the epoch.
        self._position = worker * fetcher.batch_size
        self._stride = workers * fetcher.batch_size
        with deferring():
            self._samples = iter(fetcher.dataset)

    def __next__(self) -> Job | Plain:
        size = self._fetcher.batch_size
        with deferring():
            samples = [sample for _, sample in zip(range(size), self._samples, strict=False)]
        if len(samples) < size:
            self._samples = iter(())
            if not samples or self._fetcher.drop_last:
                raise StopIteration
        start, self._position = self._position, self._position + self._stride
        task = Task(self._key, start, list(range(start, start + len(samples))))
        return self._fetcher.prepare(task, samples)
