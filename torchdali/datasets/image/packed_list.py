"""Stores millions of paths and labels in a few arrays, without a Python object for each."""

from __future__ import annotations

import array
import contextlib
import functools
import itertools
import marshal
import mmap
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.arguments import sample_index
from torchdali.core.draws import Ints

_CHUNK = 4096  # small enough to stay in the processor's cache
_CODEC = "utf-8", "surrogatepass"  # which gives any string back as it was
_NOT_UTF8 = 0xFF


def _chunks(values: Iterable[Any]) -> Iterator[list[Any]]:
    if type(values) is list:
        return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
    rest = iter(values)
    return iter(lambda: list(itertools.islice(rest, _CHUNK)), [])


class _GrowingBuffer:
    """A buffer that grows without being copied.

    It requests huge pages, since faults on small ones would take most of the time.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError, AttributeError):
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > len(self._memory):
            self._memory.resize(1 << self.size.bit_length())
        self._memory.write(data)

    def finished(self, dtype: Any) -> npt.NDArray[Any]:
        self._memory.resize(max(self.size, 1))
        return np.frombuffer(self._memory, np.uint8, self.size).view(dtype)


def _encoded(paths: list[Any]) -> tuple[bytearray, Ints]:
    """Each path with a NUL after it, and where each ends."""
    try:
        joined = "\0".join(paths)
    except TypeError:
        joined = "\0".join(paths := list(map(os.fsdecode, paths)))
    text = bytearray(joined, *_CODEC)
    text.append(0)
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0) + 1
    if len(ends) != len(paths):  # one has a NUL of its own
        ends = np.cumsum([len(path.encode(*_CODEC)) + 1 for path in paths])
    return text, ends


def _without_stem(text: bytearray, ends: Ints) -> tuple[bytes, Any, Ints]:
    """What all the paths start with, and the two arguments without that."""
    starts = np.concatenate([[0], ends[:-1]])
    width = int((ends - starts).min()) - 1
    for some in starts[::64], starts:  # a few rule out most of it, which is quicker
        if width:
            heads = _windows(text, width)[some].tobytes()
            if heads != heads[:width] * len(some):
                table = np.frombuffer(heads, np.uint8).reshape(-1, width)
                width = int((table == table[0]).all(0).argmin())
    if not (stem := bytes(text[:width])):
        return stem, text, ends
    _windows(text, width)[starts] = bytes([_NOT_UTF8]) * width
    letters = np.frombuffer(text, np.uint8)
    return stem, letters[letters != _NOT_UTF8].data, ends - np.arange(1, len(ends) + 1) * width


def _windows(text: bytearray, width: int) -> npt.NDArray[Any]:
    """A view whose item at each place is the `width` bytes that start there."""
    return np.ndarray(len(text) - width, f"V{width}", text, strides=1)


def _packed(paths: Iterable[Any]) -> tuple[list[bytes], npt.NDArray[np.uint8], Any]:
    """Each chunk's stem, each path without that and with a NUL after it, and their edges."""
    stems, texts, edges = [], _GrowingBuffer(), _GrowingBuffer()
    edges.add(bytes(8))
    for chunk in _chunks(paths):
        stem, text, ends = _without_stem(*_encoded(chunk))
        stems.append(stem)
        edges.add((ends + texts.size).tobytes())
        texts.add(text)
    dtype = np.uint32 if texts.size < 1 << 32 else np.int64
    return stems, texts.finished(np.uint8), edges.finished(np.int64).astype(dtype, copy=False)


class PackedList:
    """A compact, read-only list of `(path, label)`.

    The ordinary lists `samples` and `targets` are made only if someone uses them.
    """

    def __init__(self, paths: Iterable[Any], labels: Iterable[Any] | None, root: Any) -> None:
        self._prefix = os.path.join(root or "", "")
        self._stems, self._text, self._edges = _packed(paths)
        self.labels = range(len(self)) if labels is None else _compact(labels)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: Any) -> tuple[str, Any]:
        index = sample_index(index, len(self), "image")
        return self._path(index), self.labels[index]

    def _path(self, index: int) -> str:
        start, end = self._edges[index : index + 2].tolist()
        path = (self._stems[index // _CHUNK] + self._text.data[start : end - 1]).decode(*_CODEC)
        return self._below_root(path)

    def _below_root(self, path: str) -> str:
        return path if path[:1] == "/" else self._prefix + path

    def _paths(self, indices: Ints) -> list[str]:
        """As `_path` gives them. It has no loop in Python, which holds the GIL far longer."""
        spans = map(slice, self._edges[indices].tolist(), self._edges[indices + 1].tolist())
        parts: list[Any] = [None] * (2 * len(indices))
        parts[::2] = map(self._stems.__getitem__, (indices // _CHUNK).tolist())
        parts[1::2] = map(self._text.data.__getitem__, spans)
        text = b"".join(parts).decode(*_CODEC)
        paths = text.split("\0")[:-1]
        if len(paths) != len(indices):  # one has a NUL of its own
            return list(map(self._path, indices.tolist()))
        if not self._prefix:
            return paths
        any_absolute = text[:1] == "/" or "\0/" in text
        return list(map(self._below_root if any_absolute else self._prefix.__add__, paths))

    def rows(self, indices: Ints) -> tuple[list[str], list[Any]]:
        """As they are in `samples`, if that has been made and perhaps changed."""
        numbers = indices.tolist()
        if "samples" in vars(self):
            rows = [self.samples[number] for number in numbers]
            return [os.fsdecode(path) for path, _ in rows], [label for _, label in rows]
        return self._paths(indices), list(map(self.labels.__getitem__, numbers))

    @functools.cached_property
    def samples(self) -> list[tuple[str, Any]]:
        chunks = np.split(np.arange(len(self)), range(_CHUNK, len(self), _CHUNK))
        paths = itertools.chain.from_iterable(map(self._paths, chunks))
        return list(zip(paths, self.labels, strict=True))

    @functools.cached_property
    def targets(self) -> list[Any]:
        return list(self.labels)


def _compact(labels: Iterable[Any]) -> Any:
    """A sequence whose items are those of `list(labels)`, in value and in type."""
    if type(labels) is range:
        return labels
    if type(labels) is np.ndarray and labels.ndim:
        has_views = labels.ndim > 1 or labels.dtype.names
        return labels.view() if has_views else labels.copy()
    if type(labels) is torch.Tensor and labels.ndim:
        if labels.layout == torch.strided and not (labels.requires_grad or labels.is_nested):
            return labels.detach()
    numbers, chunks = array.array("i"), _chunks(labels)
    for chunk in chunks:
        if (own := _plain_ints(chunk)) is None:
            return [*numbers, *chunk, *itertools.chain.from_iterable(chunks)]
        numbers.frombytes(own)
    return numbers


def _plain_ints(values: list[Any]) -> bytes | None:
    """As int32, if each is an `int` that fits, and no `bool` or other subclass.

    marshal writes exactly those as "i" and four bytes, far faster than types can be compared.
    """
    if type(values[0]) is int:
        with contextlib.suppress(ValueError):
            items = np.frombuffer(marshal.dumps(values, 2), "u1,<i4", offset=5)
            if len(items) == len(values) and (items["f0"] == ord("i")).all():
                return items["f1"].astype(np.intc).tobytes()
    return None
