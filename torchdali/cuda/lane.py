"""One batch's way from files to finished pixels, and the buffers that it goes through."""

from __future__ import annotations

import contextlib
import os
import time
from concurrent.futures import Executor, Future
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
from torchdali.cuda.plane_buffers import PlaneBuffer, PlaneBuffers
from torchdali.cuda.run_pool import RunPool
from torchdali.cuda.work import Group, Images, interleaved, within_budget
from torchdali.media import pillow
from torchdali.native.abi import CONSTANTS, STRUCTS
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
        self._last_use: Any = None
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

    def close(self) -> None:
        # torch does not know that the decoders read the pinned buffer, and would hand it out again.
        self._wait_for_file_bytes()

    def _wait_for_file_bytes(self) -> None:
        if self._last_use is not None:
            self._last_use.synchronize()

    def _run_pixels(self, group: Group, outcome: Outcome) -> None:
        sizes = np.array([item.nbytes for item in group.items])
        for rows in within_budget(np.arange(len(sizes)), sizes):
            _uploaded, images = self._upload(rows, [group.items[row] for row in rows])
            self._augment(group, [images], outcome)

    def _run_files(self, group: Group, outcome: Outcome) -> None:
        files = np.zeros(len(group.items), STRUCTS["TdFile"])
        _paths = _point_at(group.items, files)
        unread = np.arange(len(files))
        while len(unread):
            self._wait_for_file_bytes()
            with outcome.timed("read"):
                files[unread] = self._read(files[unread])
            full = files["layout"][unread] == CONSTANTS["NO_ROOM"]
            rows, unread = unread[~full], unread[full]
            self._measure_others(group, files, rows)
            for part in within_budget(rows, most_bytes(files[rows])):
                try:
                    with self._tools.plane_buffers.borrowed(self._gpu) as buffer:
                        self._run_part(group, files, part, buffer, outcome)
                finally:
                    self._last_use = self._gpu.mark()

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
        self,
        group: Group,
        files: npt.NDArray[Any],
        rows: Ints,
        buffer: PlaneBuffer,
        outcome: Outcome,
    ) -> None:
        jpeg, parts, plan = self._tools.jpeg, [], None
        with outcome.timed("decode"):
            taken = files["width"][rows] * files["height"][rows] <= pillow.pixel_limit()
            taken &= jpeg.takes[files["layout"][rows]] if jpeg else False
            started = {row: self._start_pillow(group, row, outcome) for row in rows[~taken]}
            if jpeg and taken.any():
                images, decoded, plan = self._run_jpegs(
                    jpeg, group, files[rows[taken]], rows[taken], buffer
                )
                parts.append(images if decoded.all() else images[decoded])
                outcome.decoded[jpeg.name] += int(decoded.sum())
                for row in images.rows[~decoded]:
                    started[row] = self._start_pillow(group, row, outcome)

            arrays = {}
            for row in sorted(started):
                result = started[row].result()
                if isinstance(result, DecodeError):
                    outcome.failures[int(group.slots[row])] = result
                else:
                    arrays[row] = result
            if arrays:
                _uploaded, images = self._upload(np.array(list(arrays)), list(arrays.values()))
                parts.append(images)
                outcome.decoded["cpu"] += len(arrays)
        self._augment(group, parts, outcome, plan)

    def _start_pillow(self, group: Group, row: int, outcome: Outcome) -> Future[Any]:
        arguments = group.items[row], group.names[row], group.exif_transpose, outcome.notes
        return self._tools.pillow_threads.submit(_decode_or_fail, *arguments)

    def _run_jpegs(
        self,
        jpeg: JpegDecoder,
        group: Group,
        files: npt.NDArray[Any],
        rows: Ints,
        buffer: PlaneBuffer,
    ) -> tuple[Images, npt.NDArray[np.bool_], Plan | None]:
        """The images, which of them are sound, and their plan if the decoder has needed it."""
        orientation, readable = np.ones_like(rows), np.ones_like(rows, bool)
        for at in np.flatnonzero(files["has_app1"] & group.exif_transpose):
            try:
                orientation[at] = pillow.header(group.items[rows[at]], "", True)[2]
            except DecodeError:
                readable[at] = False

        turned = orientation > 4
        height = np.where(turned, files["width"], files["height"])
        width = np.where(turned, files["height"], files["width"])
        plan = None

        def windows() -> Ints:
            nonlocal plan
            try:
                plan = Plan(group, rows, height, width, orientation)
            except SizeError:  # it is raised again later, unless that file turns out to be bad
                return np.stack([0 * rows, 0 * rows, files["width"], files["height"]])
            return plan.windows()

        sources, decoded = jpeg.decode(files, buffer, windows)
        return Images(rows, sources, height, width, orientation), readable & decoded, plan

    def _upload(self, rows: Ints, arrays: list[Any]) -> tuple[torch.Tensor, Images]:
        """The images, and the buffer that must outlive their launch."""
        buffer, addresses = self._gpu.upload(arrays)
        height, width = np.array([array.shape[:2] for array in arrays]).T
        channels, value_bytes = arrays[0].shape[2], arrays[0].itemsize
        sources = interleaved(addresses, width * channels * value_bytes, channels, value_bytes)
        return buffer, Images(rows, sources, height, width, np.ones_like(rows))

    def _augment(
        self, group: Group, parts: list[Images], outcome: Outcome, plan: Plan | None = None
    ) -> None:
        count = sum(len(part.rows) for part in parts)
        if count:
            with outcome.timed("augment"):
                images, memory_format = Images.join(parts), self._tools.memory_format
                outcome.pieces += augment(self._gpu, group, images, memory_format, plan)
            outcome.augmented["gpu"] += count


def _decode_or_fail(*arguments: Any) -> npt.NDArray[np.uint8] | DecodeError:
    try:
        return np.asarray(pillow.decode(*arguments))
    except DecodeError as error:
        return error._detached()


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
