"""Fetching the batches of an iterable dataset.

An epoch is a number of streams, which give a batch each in rotation. One of our own datasets has as
many as it says, and the workers share them out. Any other has one in each worker, as under torch.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from torchdali.core.errors import DecodeError
from torchdali.core.worker_status import now_loading
from torchdali.datasets.fingerprint import is_hugging_face
from torchdali.datasets.streams import Place, has_streams
from torchdali.loader.checkpoint import generators
from torchdali.loader.fetch.fetcher import Fetcher
from torchdali.loader.fetch.job_builder import JobBuilder
from torchdali.loader.job import Job, Mark, Plain, Task

_AT_START = "at_start"  # among a worker's generators, all of them as it began the epoch


class Start(NamedTuple):
    """Where the streams of an epoch begin or go on."""

    key: int  # the epoch's
    place: Place
    rounds: tuple[int, ...]  # by stream, the batches that are behind it
    cursors: tuple[Any, ...]  # by stream, its state after those. Without one they are read again.
    ended: tuple[int, ...] = ()
    generators: tuple[Any, ...] = ()  # by worker, the states of its global ones if it has used any


def state_of_dataset(dataset: Any) -> bytes | None:
    """Pickled, since the dataset goes on changing its own. The loader's state unpacks it."""
    if is_hugging_face(dataset) and _has_shuffle_buffer(dataset):
        return None  # its state leaves out the buffer's samples, so it is read again instead
    if hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict"):
        with contextlib.suppress(Exception):  # which is no reason to stop loading
            return pickle.dumps(dataset.state_dict())
    return None


def _has_shuffle_buffer(step: Any) -> bool:
    """Whether a stream of Hugging Face's, or a step that it is made from, has one."""
    if isinstance(step, list):
        return any(map(_has_shuffle_buffer, step))
    own = getattr(step, "__dict__", {})
    earlier = [own[name] for name in ("_ex_iterable", "ex_iterable", "ex_iterables") if name in own]
    return "buffer_size" in own or _has_shuffle_buffer(earlier)


class _Foreign:
    """A cursor over any iterable dataset. As in torch, it goes on after an exception."""

    def __init__(self, dataset: Any, state: bytes | None) -> None:
        self._dataset = dataset
        self._state = state
        self._samples: Iterator[Any] | None = None
        self._has_state = True

    def __next__(self) -> Any:
        if self._samples is None:
            self._samples = iter(())  # what is left if the next lines raise
            if self._state is not None:
                self._dataset.load_state_dict(pickle.loads(self._state))
            self._samples = iter(self._dataset)
        return next(self._samples)

    def state(self) -> bytes | None:
        state = state_of_dataset(self._dataset) if self._has_state else None
        self._has_state = state is not None
        return state

    def close(self) -> None:
        self._samples = iter(())


class _Stream:
    """Makes the batches of one stream."""

    def __init__(self, fetcher: Fetcher, start: Start, number: int, has_drawn: bool) -> None:
        self._fetcher = fetcher
        self._start = start
        self._number = number
        self._is_ours = has_streams(fetcher.dataset)
        self._state = self._latest = self._earlier = start.cursors[number]
        self._round = 0 if self._state is None else start.rounds[number]
        self._round -= has_drawn and self._state is not None and not self._is_ours  # see `batch`
        self._cursor: Any = None if self._is_ours else _Foreign(fetcher.dataset, self._state)
        self.ended = number in start.ended
        # The rotation goes on where it stopped, so the streams that are a batch ahead wait once.
        self.waits = 0 < start.rounds[number] == max(start.rounds)

    def catch_up(self) -> None:
        while self._round < self._start.rounds[self._number] and not self.ended:
            # These have been raised before. Anything else would leave the stream out of step.
            with contextlib.suppress(DecodeError if self._is_ours else Exception):
                self._collect()
            if not self._is_ours:
                self._latest = self._cursor.state()

    def _collect(self) -> Job | JobBuilder:
        fetcher, size = self._fetcher, self._fetcher.batch_size
        position = (self._round * len(self._start.rounds) + self._number) * size
        task = Task(self._start.key, position, range(position, position + size))
        self._round += 1
        if self._cursor is None:
            self._cursor = fetcher.dataset.open_stream(self._start.place, self._number, self._state)
        if fetcher.files and (rows := self._cursor.rows(size)):
            self.ended = len(rows[0]) < size
            return fetcher.files.of_rows(task, rows)
        builder = fetcher.begin(task)
        with builder.fetching():
            while len(builder.samples) < size and not self.ended:
                self._add_next(builder)
        return builder

    def _add_next(self, builder: JobBuilder) -> None:
        builder.calls.row = len(builder.samples)
        try:
            sample = next(self._cursor)
        except StopIteration:
            self.ended = True
        except DecodeError as error:
            if not self._is_ours:
                raise
            builder.add_failure(error)
        else:
            builder.samples.append(sample)

    def batch(self) -> Job | Plain | None:
        now_loading(f"batch {self._round} of its part of the dataset")
        fetched = self._fetcher.marked(self._batch)
        if fetched and fetched.mark.generators and not self._is_ours:
            # An iterator may draw its order as it begins, from the worker's first seeds. So it is
            # resumed a batch early, and only then are the generators put where they were.
            fetched.mark = fetched.mark._replace(cursor=self._earlier)
        return fetched

    def _batch(self) -> Job | Plain | None:
        self.catch_up()
        if self.ended:
            return None
        collected = self._collect()
        self._earlier, self._latest = self._latest, self._cursor.state()
        if self.ended:
            self._cursor.close()
            if not collected.samples or self._fetcher.drop_last:
                return None
        fetched = collected if isinstance(collected, Job) else collected.finish()
        fetched.mark = Mark(self._round - 1, self._number, self._latest, self.ended)
        return fetched


class Interleaved(Iterator[Job | Plain | None]):
    """The batches of a worker's streams, in rotation. None is a gap that keeps workers in step."""

    def __init__(self, fetcher: Fetcher, start: Start, worker: int = 0, workers: int = 1) -> None:
        count, self._fetcher = len(start.rounds), fetcher
        self._states = dict(start.generators[worker] or {}) if start.generators else {}
        # A worker that has drawn in an earlier epoch begins this one from more than its seed.
        self._at_start: bytes | None = self._states.pop(_AT_START, None)
        is_foreign = not has_streams(fetcher.dataset) and get_worker_info() is not None
        if is_foreign and not start.rounds[worker]:
            states = self._states or (generators.of_globals() if fetcher.generators.used else {})
            self._at_start = json.dumps(generators.as_text(states)).encode() if states else None
        own = range(worker, count, workers)
        self._streams = [_Stream(fetcher, start, at, bool(self._states)) for at in own]
        gaps = [None] * (-(-count // workers) - len(self._streams))
        self._order = itertools.cycle([*self._streams, *gaps])

    def catch_up(self) -> None:
        for stream in self._streams:
            stream.catch_up()

    def __next__(self) -> Job | Plain | None:
        if states := self._states:
            self._states = {}
            if self._at_start:
                self._fetcher.generators.go_on_from(
                    generators.from_text(json.loads(self._at_start))
                )
            self.catch_up()
            self._fetcher.generators.go_on_from(states)
        if all(stream.ended for stream in self._streams):
            raise StopIteration
        if (stream := next(self._order)) is None:
            return None
        if stream.waits:
            stream.waits = False
            return None
        fetched = stream.batch()
        if fetched and self._at_start and (states := fetched.mark.generators):
            fetched.mark = fetched.mark._replace(generators=states | {_AT_START: self._at_start})
        return fetched
