"""Decodes video frames on the CPU with PyAV, whose planes every other decoder has to match."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import av
import numpy as np

from torchdali.core.draws import Ints
from torchdali.media.video import demux
from torchdali.media.video.index import CLEAN_START, NEEDS_PAST, Run, Stretch, Video
from torchdali.media.video.yuv import Pixels, copy_frame


@dataclass
class PacketCount:
    """How many packets a decoder has been fed."""

    packets: int = 0


class Rows(Protocol):
    """Room for frames. Each row is asked for once, in order."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Pixels: ...


def decode(run: Run, target: Rows) -> int:
    """Writes the run's frames to the rows of `target`, and returns how many packets that took."""
    video, row = run.video, 0
    if error := video.error_for(run.frames):
        raise error
    with demux.blamed_on(video.path):
        video.origin.check()
        with demux.opened(video.origin) as stream:
            for stretch in run.stretches:
                for number, frame in frames_of(video, stretch, stream.codec_context):
                    if row < len(target) and number == run.frames[row]:
                        copy_frame(frame, video.format, target[row])
                        row += 1
                stream.codec_context.flush_buffers()
        if row < len(target):
            raise ValueError(f"frame {run.frames[row]} does not decode")
    return run.packet_count


def tagged_frames(
    decoder: Any, packets: Iterable[tuple[int, Any]], on_failure: Callable[[int], None]
) -> Iterator[av.VideoFrame]:
    """Decodes numbered packets to the end. Each frame's `pts` is the number of its packet.

    `on_failure` gets the number of each packet that the decoder refuses.
    """
    number = 0
    for numbered in itertools.chain(packets, [None]):
        packet = None
        if numbered:
            number, packet = numbered
            packet.pts, packet.dts = number, None
        try:
            yield from decoder.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            on_failure(number)


def lacks_its_past(flags: Ints, packet: int) -> bool:
    """Whether it needs pictures from before a recording began, which is no damage."""
    first_start = (flags & CLEAN_START).argmax()
    return bool(packet != first_start and (flags[first_start + 1 : packet + 1] & NEEDS_PAST).all())


def frames_of(
    video: Video, stretch: Stretch, decoder: Any, tally: PacketCount | None = None
) -> Iterator[tuple[int, av.VideoFrame]]:
    """The frames that the stretch gives correctly, with their numbers."""
    numbers: dict[int | None, list[int]] = {}
    first, last = int(video.entry_frames[stretch.entry]), stretch.packets[-1]
    own = first + np.flatnonzero(video.frame_packets[first:] <= last)
    for number, packet in zip(own.tolist(), video.frame_packets[own].tolist(), strict=True):
        numbers.setdefault(packet, []).append(number)
    latest, tally = first, tally or PacketCount()

    def packets() -> Iterator[tuple[int, Any]]:
        for numbered in zip(stretch.packets.tolist(), _packets(video, stretch), strict=True):
            tally.packets += 1
            yield numbered

    def fail(packet: int) -> None:
        if not lacks_its_past(video.flags, packet):
            raise ValueError(f"packet {packet} is damaged")

    for frame in tagged_frames(decoder, packets(), fail):
        waiting = numbers.get(frame.pts)
        # A hidden frame counts too, for others are predicted from it. One that leads the
        # keyframe has nothing to be predicted from.
        if frame.is_corrupt and (waiting or not stretch.entry):
            raise ValueError(f"packet {frame.pts} is damaged")
        if waiting:
            if waiting[0] < latest:
                raise ValueError(f"its timestamps are not in the order of its frames, at {latest}")
            latest = waiting.pop(0)
            yield latest, frame


def _packets(video: Video, stretch: Stretch) -> Iterator[Any]:
    if len(video.offsets):
        yield from map(packet_of, demux.packet_bytes(video, stretch.packets))
    else:
        yield from demux.demuxed(video, stretch)


def packet_of(data: bytes) -> Any:
    # A packet that PyAV allocates has the padding that decoders read into.
    packet: Any = av.Packet(len(data))
    packet.update(data)
    return packet
