"""Fetching a batch of a dataset of image files or stored pixels, without running its own code."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from torchdali.core.draws import Keys, image_keys
from torchdali.core.errors import DecodeError
from torchdali.core.fetch_context import labelled
from torchdali.core.worker_status import now_loading
from torchdali.datasets.image.files import (
    DatasetView,
    Files,
    InMemory,
    Selection,
    TabularFiles,
    as_indices,
    files_of,
    inner_datasets,
)
from torchdali.datasets.image.in_memory import ATTRIBUTES
from torchdali.datasets.image.tabular import ImageRows
from torchdali.datasets.streams import has_streams
from torchdali.loader.deferred.placement import ChainSummary, Placement
from torchdali.loader.fetch.job_builder import JobBuilder
from torchdali.loader.job import FileSamples, Job, Rest, Task
from torchdali.media.image.encoded import EncodedImage
from torchdali.pipeline import stored
from torchdali.pipeline.request import Draws, Request
from torchdali.transforms.lowering.lower import Chain, Lowered

_WATCHED = *ATTRIBUTES, "samples", "loader", "_loader"
_KEYS_AT_ONCE = 4096  # the cost of making keys is nearly all per call


class FileFetcher:
    """Makes jobs of paths and targets, with the dataset's transforms as they were at its making."""

    def __init__(self, dataset: Any, files: Files, placement: Placement) -> None:
        self._files = files
        self._placement = placement
        folders = list(files.folders())
        transforms = {id(one.transform): one.transform for one in folders}
        self._lowered = {key: Lowered(transform) for key, transform in transforms.items()}
        self.chains: dict[DatasetView, Chain] = {
            one: self._lowered[id(one.transform)].chain for one in folders
        }
        self._summaries = {one: ChainSummary(chain) for one, chain in self.chains.items()}
        recipes = {one: placement.recipe(chain, 0, one.form) for one, chain in self.chains.items()}
        self._recipes = {one: recipe for one, recipe in recipes.items() if recipe}
        self._first, *_ = summaries = self._summaries.values()
        alike = not any(one.needs_walk or one.views != self._first.views for one in summaries)
        # If the GPU does everything, a batch is a list of paths.
        has_kernels = len(self._recipes) == len(recipes)
        self.is_native = has_kernels and alike and not any(map(placement.runs_objects, summaries))
        self.transforms_targets = any(one.transforms_targets for one in folders)
        self.form = folders[0].form
        self.has_stored_pixels = any(isinstance(one, InMemory) for one in folders)
        self.is_in_memory = all(isinstance(one, InMemory) for one in folders)
        self._members = list(inner_datasets(dataset))
        self._lengths = list(map(len, self._members))
        self._attributes = [vars(one) for one in self._members for _ in _WATCHED]
        self._seen = list(self._watched())
        self._keys: tuple[int, int, Keys] = 0, 0, np.empty(0, np.uint64)  # epoch, start, keys

    def is_current(self) -> bool:
        """Whether the dataset still has the same transforms, settings, loader and samples.

        One of another length has to wait for the next epoch, whose indices will fit it.
        """
        if all(map(operator.is_, self._watched(), self._seen)):
            return all(map(Lowered.is_current, self._lowered.values()))
        return list(map(len, self._members)) != self._lengths

    def _watched(self) -> map[Any]:
        return map(dict.get, self._attributes, itertools.cycle(_WATCHED))

    def __call__(self, task: Task) -> Job:
        """For a fetcher that `is_native`."""
        return self._native(task, *self._select(task))

    def _select(self, task: Task) -> tuple[list[Selection], list[Any]]:
        indices = as_indices(task.indices)
        selections = list(self._files.select(indices, np.arange(len(indices))))
        return selections, list(_in_batch_order(selections, lambda one: one.targets))

    def add_samples(self, task: Task, builder: JobBuilder) -> None:
        """For any other. A transform with an unknown callable is recorded."""
        selections, targets = self._select(task)
        images, builder.has_images = _in_batch_order(selections, self._images), True
        for row, ((image, folder), target) in enumerate(zip(images, targets, strict=True)):
            builder.calls.row = row
            now_loading(image.name)
            with labelled(lambda target=target: target):  # type: ignore[misc]
                self._add(builder, image, folder, target)

    def _add(
        self, builder: JobBuilder, image: EncodedImage, folder: DatasetView, target: Any
    ) -> None:
        calls, summary = builder.calls, self._summaries[folder]
        if not self._placement.runs_objects(summary):
            calls.count += 1
            return builder.samples.append((calls.start(image, summary.chain), target))
        try:
            opened = calls.opened(image)
        except DecodeError as error:
            return builder.add_failure(error)
        builder.samples.append((calls.recorded(folder.transform, opened), target))

    def of_rows(self, task: Task, rows: ImageRows) -> Job:
        """For a dataset of streams, which has chosen the samples itself."""
        (folder,), targets = self.chains, list(rows[2])
        return self._native(task, [Selection(folder, np.arange(len(targets)), *rows)], targets)

    def _images(self, selection: Selection) -> list[tuple[EncodedImage, DatasetView]]:
        folder = selection.folder
        return [
            (EncodedImage.unread(source, folder.exif_transpose, name), folder)
            for source, name in zip(selection.sources, selection.names, strict=True)
        ]

    def _native(self, task: Task, selections: list[Selection], targets: list[Any]) -> Job:
        views, batch_keys = self._first.view_count, self._keys_of(task, len(targets))
        samples = FileSamples(self._first.views, views, targets)
        job = Job(task, samples, np.arange(len(targets)).repeat(views))
        job.only_paths = not self.transforms_targets
        for own in self._alike(selections) if selections[1:] else [selections]:
            recipe, exif_transpose, rest, _ = self._kind_of(own[0])
            rows = np.sort(np.concatenate([one.rows for one in own])) if own[1:] else own[0].rows
            sources = _in_batch_order(own, lambda one: one.sources)
            names = _in_batch_order(own, lambda one: one.names)
            keys = batch_keys[rows]
            draws = Draws(recipe, keys)
            job.requests.append(Request(sources, names, rows * views, draws, exif_transpose))
            for view in range(views if rest else 0):
                job.rests.append(Rest(rest, rows * views + view, keys, {}))
        return job

    def _alike(self, selections: list[Selection]) -> Iterable[list[Selection]]:
        """In groups that can share a request."""
        groups: dict[Any, list[Selection]] = {}
        for one in selections:
            groups.setdefault(self._kind_of(one), []).append(one)
        return groups.values()

    def _kind_of(self, selection: Selection) -> tuple[Any, ...]:
        folder = selection.folder
        shape = selection.sources.image_shape if isinstance(folder, InMemory) else None
        return self._recipes[folder], folder.exif_transpose, self._summaries[folder].rest, shape

    def _keys_of(self, task: Task, count: int) -> Keys:
        epoch, start, keys = self._keys
        if epoch != task.key or not 0 <= task.position - start <= len(keys) - count:
            start = task.position
            keys = image_keys(task.key, start + np.arange(max(count, _KEYS_AT_ONCE)), 0)
            self._keys = task.key, start, keys
        return keys[task.position - start :][:count]


def file_fetcher(dataset: Any, placement: Placement) -> FileFetcher | None:
    """None for a dataset whose own code has to run."""
    if not has_streams(dataset):
        files = files_of(dataset)
        fetcher = FileFetcher(dataset, files, placement) if files else None
        return fetcher if fetcher and (fetcher.is_native or not fetcher.has_stored_pixels) else None
    if not dataset.cursors_give_rows:
        return None
    fetcher = FileFetcher(dataset, TabularFiles(dataset), placement)  # type: ignore[arg-type]
    return fetcher if fetcher.is_native and not fetcher.transforms_targets else None


def _in_batch_order(selections: list[Selection], column: Callable[[Selection], Any]) -> Any:
    if len(selections) == 1:
        return column(selections[0])
    parts = list(map(column, selections))
    order = np.argsort(np.concatenate([one.rows for one in selections]))
    if isinstance(parts[0], stored.StoredRows):
        return stored.joined(parts, order)
    values = list(itertools.chain.from_iterable(parts))
    return list(map(values.__getitem__, order.tolist()))
