"""One batch's way from files to finished pixels, and the buffers that it goes through."""

from __future__ import annotations

import contextlib
import os
import time
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.core.outcome import Outcome
from torchdali.cuda.augment import Plan, augment
from torchdali.cuda.clips import run_clips
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.jpeg import CudaJpeg
from torchdali.cuda.nvjpeg import NvJpeg, most_bytes
from torchdali.cuda.plane_buffers import PlaneBuffers
from torchdali.cuda.run_pool import RunPool
from torchdali.cuda.work import Group, Images, interleaved, within_budget
from torchdali.media import pillow
from torchdali.native.abi import CONSTANTS, STRUCTS, raw, take
from torchdali.transforms._op import SizeError

JpegDecoder = NvJpeg | CudaJpeg

# From the page cache more threads only cost CPU time, but slow storage needs many reads in flight.
READ_THREADS, _SLOW_READ_THREADS = 3, 16
_SLOW_READ_SECONDS = 400e-6
_MAX_READ_BUFFER = 256 << 20
_USUAL_FILE_BYTES = 256 << 10


@dataclass
class Tools:
    gpu: Gpu
    jpeg: JpegDecoder | None
    pillow_threads: Executor
    memory_format: torch.memory_format
    runs: RunPool | None = None
    plane_buffers: PlaneBuffers = field(default_factory=PlaneBuffers)


class Lane:
    """Used by one thread at a time."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._gpu = tools.gpu
        self._file_bytes = torch.empty(0, device="cpu")
        self._read_threads = READ_THREADS

    def run(self, groups: list[Group], outcome: Outcome) -> Outcome:
        """Adds the groups' images to `outcome`, and moves those that it has to the GPU."""
        with self._gpu.activate():
            for piece in outcome.pieces:
                piece.pixels = self._gpu.copy_of(piece.pixels)
            for group in groups:
                if group.layout:
                    run_clips(self._gpu, self._tools.runs, self._run_files, group, outcome)
                else:
                    (self._run_files if group.encoded else self._run_pixels)(group, outcome)
            outcome.ready = self._gpu.mark()
        return outcome

    def _run_pixels(self, group: Group, outcome: Outcome) -> None:
        sizes = np.array([item.nbytes for item in group.items])
        for rows in within_budget(np.arange(len(sizes)), sizes):
            _uploaded, images = self._upload(rows, [group.items[row] for row in rows])
            self._augment(group, images, outcome)

    def _run_files(self, group: Group, outcome: Outcome) -> None:
        files = np.zeros(len(group.items), STRUCTS["TdFile"])
        _paths = _point_at(group.items, files)
        unread = np.arange(len(files))
        while len(unread):
            with outcome.timed("read"):
                raw(files)[unread] = raw(self._read(take(files, unread)))
            full = files["layout"][unread] == CONSTANTS["NO_ROOM"]
            rows, unread = unread[~full], unread[full]
            self._measure_others(group, files, rows)
            for part in within_budget(rows, most_bytes(files)[rows]):
                self._run_part(group, files, part, outcome)

    def _read(self, files: npt.NDArray[Any]) -> npt.NDArray[Any]:
        wanted = min(len(files) * _USUAL_FILE_BYTES, _MAX_READ_BUFFER)
        wanted = max(wanted, CONSTANTS["MAX_FILE_BYTES"])
        if len(self._file_bytes) < wanted:
            self._file_bytes = self._gpu.pinned(wanted)
        buffer, start = self._file_bytes, time.perf_counter()
        self._gpu.library.read(
            files.ctypes.data, len(files), buffer.data_ptr(), len(buffer), self._read_threads
        )
        each = (time.perf_counter() - start) * min(self._read_threads, len(files)) / len(files)
        self._read_threads = _SLOW_READ_THREADS if each > _SLOW_READ_SECONDS else READ_THREADS
        return files

    def _measure_others(self, group: Group, files: npt.NDArray[Any], rows: Ints) -> None:
        """Finds the size of files that are not JPEG, for the budget."""
        for row in rows[files["width"][rows] == 0].tolist():
            with contextlib.suppress(DecodeError):  # the decoding reports it
                width, height, _ = pillow.header(group.items[row], group.names[row], False)
                files["width"][row], files["height"][row] = width, height

    def _run_part(
        self, group: Group, files: npt.NDArray[Any], rows: Ints, outcome: Outcome
    ) -> None:
        """Pillow goes first, so that nothing that the lanes share is held while it works."""
        jpeg = self._tools.jpeg
        taken = files["width"][rows] * files["height"][rows] <= pillow.pixel_limit()
        taken &= jpeg.takes[files["layout"][rows]] if jpeg else False
        if group.exif_transpose:
            orientation = _orientations(group, rows, taken & (files["has_app1"][rows] != 0))
            taken &= orientation > 0
        else:
            orientation = np.ones_like(rows)
        left = rows
        if jpeg and taken.any():
            jpegs = _upright(files, rows[taken], orientation[taken])
            left = self._run_jpegs(jpeg, group, files, jpegs, rows[~taken], outcome)
        _uploaded, parts = self._by_pillow(group, left, outcome)
        if parts:
            self._augment(group, parts[0], outcome)
            outcome.decoded["cpu"] += len(parts[0].rows)

    def _run_jpegs(
        self,
        jpeg: JpegDecoder,
        group: Group,
        files: npt.NDArray[Any],
        jpegs: Images,
        others: Ints,
        outcome: Outcome,
    ) -> Ints:
        """Finishes both kinds in one go. It gives the rows that Pillow has to do after all."""
        _uploaded, parts = self._by_pillow(group, others, outcome)
        images = Images.join([jpegs, *parts])
        try:
            with outcome.timed("augment"):
                plan = Plan(group, images)
        except SizeError:  # Pillow tells whether that file is too small or bad
            return images.rows

        own = np.searchsorted(images.rows, jpegs.rows) if parts else slice(None)
        try:
            with self._tools.plane_buffers.borrowed(self._gpu) as buffer:
                with outcome.timed("decode"):
                    windows = plan.windows(self._gpu)[:, own]
                    decoded = jpeg.decode(take(files, jpegs.rows), buffer, windows)
                raw(images.sources)[own] = raw(decoded.sources)
                self._augment(group, images, outcome, plan)
        finally:
            with outcome.timed("decode"):
                self._gpu.mark().synchronize()  # which also frees the files' bytes
        failed = jpegs.rows[decoded.failed != 0]
        outcome.decoded[jpeg.name] += len(jpegs.rows) - len(failed)
        outcome.decoded["cpu"] += len(images.rows) - len(jpegs.rows)
        if len(failed):
            outcome.withdraw(group.slots[failed])
            outcome.augmented["gpu"] -= len(failed)
        return failed

    def _by_pillow(self, group: Group, rows: Ints, outcome: Outcome) -> tuple[Any, list[Images]]:
        """As `_upload`, with no part if no file is sound."""
        if not len(rows):
            return None, []

        def decode(row: int) -> npt.NDArray[np.uint8] | DecodeError:
            try:
                source, name = group.items[row], group.names[row]
                return np.asarray(pillow.decode(source, name, group.exif_transpose, outcome.notes))
            except DecodeError as error:
                return error._detached()

        arrays = {}
        with outcome.timed("decode"):
            for row, result in zip(rows, self._tools.pillow_threads.map(decode, rows), strict=True):
                if isinstance(result, DecodeError):
                    outcome.failures[int(group.slots[row])] = result
                else:
                    arrays[row] = result
            if not arrays:
                return None, []
            buffer, images = self._upload(np.array(list(arrays)), list(arrays.values()))
        return buffer, [images]

    def _upload(self, rows: Ints, arrays: list[Any]) -> tuple[torch.Tensor, Images]:
        """The images, and the buffer that must outlive their launch."""
        buffer, addresses = self._gpu.upload(arrays)
        height, width = np.array([array.shape[:2] for array in arrays]).T
        channels, value_bytes = arrays[0].shape[2], arrays[0].itemsize
        sources = interleaved(addresses, width * channels * value_bytes, channels, value_bytes)
        return buffer, Images(rows, sources, height, width, np.ones_like(rows))

    def _augment(
        self, group: Group, images: Images, outcome: Outcome, plan: Plan | None = None
    ) -> None:
        with outcome.timed("augment"):
            outcome.pieces += augment(self._gpu, group, images, self._tools.memory_format, plan)
        outcome.augmented["gpu"] += len(images.rows)


def _orientations(group: Group, rows: Ints, tagged: npt.NDArray[np.bool_]) -> Ints:
    """0 for a file whose metadata Pillow fails on."""
    orientation = np.ones_like(rows)
    for at in np.flatnonzero(tagged):
        try:
            orientation[at] = pillow.header(group.items[rows[at]], "", True)[2]
        except DecodeError:
            orientation[at] = 0
    return orientation


def _upright(files: npt.NDArray[Any], rows: Ints, orientation: Ints) -> Images:
    """Those files' images, still without their sources."""
    height, width, turned = files["height"][rows], files["width"][rows], orientation > 4
    sides = np.where(turned, width, height), np.where(turned, height, width)
    return Images(rows, np.zeros(len(rows), STRUCTS["TdSource"]), *sides, orientation)


def _point_at(items: list[Any], files: npt.NDArray[Any]) -> Any:
    """Sets each file's source. The result holds the paths, and must outlive the read."""
    if isinstance(items[0], str):
        paths = np.frombuffer(os.fsencode("\0" + "\0".join(items) + "\0"), np.uint8)
        starts = np.flatnonzero(paths == 0)[:-1] + 1
        if len(starts) != len(items):  # A path with a NUL in it names no file.
            return _point_at(["" if "\0" in item else item for item in items], files)
        files["source"], files["source_size"] = paths.ctypes.data + starts, -1
        return paths
    files["source"] = [item.ctypes.data for item in items]
    files["source_size"] = [item.size for item in items]
    return None
