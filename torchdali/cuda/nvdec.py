"""A GPU's video engines."""

from __future__ import annotations

import ctypes
import functools
import queue
import warnings
from typing import Any

import numpy as np
import torch

from torchdali.core.draws import Ints
from torchdali.core.plurals import counted
from torchdali.cuda.gate import Gate
from torchdali.cuda.gpu import Gpu
from torchdali.media.video import demux
from torchdali.media.video.index import CLEAN_START, Coding, Run
from torchdali.native.abi import CONSTANTS, STRUCTS
from torchdali.native.library import NeedsDecoder

# Their standards fix every bit of the output. Those of MPEG-2 and MPEG-4 do not.
CODECS = ("h264", "hevc", "vp9")
NO_ENGINES = "this GPU has no video engines"
_DEPTHS = (8, 10, 12)
_SESSIONS_AN_ENGINE = 1.5  # 1 leaves the engines idle between runs, and 2 only costs CPU time


def refusal(coding: Coding) -> str | None:
    """Why no GPU's engines get such a video, if none do."""
    if coding.codec not in CODECS:
        return f"its codec is {coding.codec}"
    if coding.oddities:
        return coding.oddities.description
    if coding.depth not in _DEPTHS or not coding.is_420:
        return "it is not YUV 4:2:0 of 8, 10 or 12 bits"
    return None


def sessions_for(engines: int) -> int:
    """With two to spare at least, since a session leaves its engine idle while it reads a run."""
    return max(int(_SESSIONS_AN_ENGINE * engines), engines + 2)


class Nvdec:
    """It lives as long as the process, since a decoder takes over 100 ms to make."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._limits: dict[tuple[str, int], Any] = {}
        engines = self._limits_of("h264", 8)["engines"]
        if not engines:
            raise RuntimeError(NO_ENGINES)
        self.description = f"NVDEC ({counted(engines, 'engine')})"
        self.sessions = sessions_for(engines)
        self._idle: queue.LifoQueue[ctypes.c_void_p] = queue.LifoQueue()
        for _ in range(self.sessions):
            session = ctypes.c_void_p()
            gpu.library.nvdec_create(gpu.device.index, ctypes.byref(session))
            self._idle.put(session)

    def _limits_of(self, codec: str, depth: int) -> Any:
        if (codec, depth) not in self._limits:
            limits, gpu = np.zeros((), STRUCTS["TdLimits"]), self._gpu
            code = CONSTANTS[codec.upper()]
            gpu.library.nvdec_limits(gpu.device.index, code, depth, limits.ctypes.data)
            self._limits[codec, depth] = limits
        return self._limits[codec, depth]

    def depths(self, codec: str) -> list[int]:
        return [depth for depth in _DEPTHS if self._limits_of(codec, depth)["engines"]]

    def refusal(self, coding: Coding) -> str | None:
        """Why this GPU's engines do not get such a video, if they do not."""
        if reason := refusal(coding):
            return reason
        limits = self._limits_of(coding.codec, coding.depth)
        if not limits["engines"]:
            return f"this GPU does not take it at {coding.depth} bits"
        fits = (
            limits["min_width"] <= coding.width <= limits["max_width"]
            and limits["min_height"] <= coding.height <= limits["max_height"]
            and coding.width * coding.height <= limits["max_pixels"]
        )
        return None if fits else "this GPU does not take its size"

    def takes(self, run: Run) -> bool:
        video = run.video
        if self.refusal(video.coding):
            return False
        return video.coding.starts_exactly or bool(video.starts_exactly(_starts_of(run)).all())

    def decode(self, run: Run, address: int, gate: Gate) -> None:
        """Writes the run's frames from there on, as NV12 or P016, and waits for them.

        If that takes a new decoder, it first waits for the gate. A damaged file raises
        `DecodeError`. Any other failure of NVDEC is a `RuntimeError`.
        """
        video, form = run.video, run.video.format
        sets = _address(video.parameter_sets), len(video.parameter_sets), video.length_bytes
        fields = CONSTANTS[video.codec.upper()], form.depth, form.width, form.height, *sets
        with demux.blamed_on(video.path):
            read = [demux.read(video, stretch) for stretch in run.stretches]
            packets = packet_table(run, read, address)
            try:
                self._feed_through(gate, fields, packets)
            except ValueError as error:
                if (video.flags[_starts_of(run)] & CLEAN_START).all():
                    raise
                # The references that an open GOP lacks may look like damage, so PyAV is to judge.
                raise RuntimeError(str(error)) from None

    def _feed_through(self, gate: Gate, fields: tuple[int, ...], packets: Any) -> None:
        try:
            self._feed(fields, packets, may_make_decoder=False)
        except NeedsDecoder:
            with gate.passing():
                self._feed(fields, packets, may_make_decoder=True)

    def _feed(self, fields: tuple[int, ...], packets: Any, may_make_decoder: bool) -> None:
        """`fields` are the first ones of a `TdRun`."""
        run, session = np.array((*fields, may_make_decoder), STRUCTS["TdRun"]), self._idle.get()
        try:
            self._gpu.library.nvdec_decode(
                session, run.ctypes.data, packets.ctypes.data, len(packets)
            )
        finally:
            self._idle.put(session)


def packet_table(run: Run, read: list[tuple[bytes, Ints]], address: int) -> Any:
    """The run's `TdPacket`s. `read` has what `demux.read` has given for each stretch."""
    video, size = run.video, run.video.format.nbytes
    wanted = video.frame_packets[run.frames].tolist()
    targets = dict(zip(wanted, range(address, address + run.nbytes, size), strict=True))
    if len(targets) < len(wanted):
        raise RuntimeError("a packet holds several frames")
    packets, at = np.zeros(run.packet_count, STRUCTS["TdPacket"]), 0
    for (entry, numbers), (data, starts) in zip(run.stretches, read, strict=True):
        table, at = packets[at : at + len(numbers)], at + len(numbers)
        table["data"], table["size"] = _address(data) + starts, video.sizes[numbers]
        table["starts"][0], frames = 1, video.packet_frames[numbers]
        if not video.flags.item(numbers.item(0)) & CLEAN_START:
            # Frames that are shown before a recovery point are predicted from the GOP before it.
            table["lacks_past"] = leading = (frames >= 0) & (frames < video.entry_frames[entry])
            frames[leading] = -1
        table["frame"] = frames
        table["target"] = [targets.get(number, 0) for number in numbers.tolist()]
    return packets


def _starts_of(run: Run) -> Ints:
    return run.video.entry_packets[[stretch.entry for stretch in run.stretches]]


def _address(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def choose(gpu: Gpu, decoder: str) -> Nvdec | None:
    """None stands for PyAV alone."""
    found = None if decoder == "cpu" else _open(gpu)
    if not isinstance(found, str):
        return found
    problem = f"{found}. In a container, add `video` to NVIDIA_DRIVER_CAPABILITIES."
    if decoder == "nvdec":
        raise RuntimeError(f'decoder="nvdec" is not available: {problem}')
    warnings.warn(f"PyAV decodes every clip, which is far slower: {problem}", stacklevel=2)
    return None


@functools.cache
def _open(gpu: Gpu) -> Nvdec | str:
    """The engines, or why there are none."""
    try:
        return Nvdec(gpu)
    except torch.OutOfMemoryError:  # which may pass, so it is not kept
        raise
    except RuntimeError as error:
        return str(error)
