"""Opens videos with PyAV, and reads the packets that a decoder needs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError, ShardChanged, as_cause
from torchdali.io.stamp import Stamp
from torchdali.media.video import video_file
from torchdali.media.video.index import Stretch, Video
from torchdali.media.video.video_file import CHANGED, Origin, VideoFile

STRICT_CODECS = ("hevc",)  # their decoders mark no frame as damaged, so they are told to raise
_SEEK_EARLY_SECONDS = 3
_READ_AT_ONCE = 128  # packets
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_OPEN_OPTIONS: dict[str, Any] = {}
if int(av.__version__.split(".")[0]) < 19:  # these fail on tags that are not UTF-8
    _OPEN_OPTIONS["metadata_errors"] = "ignore"


@contextlib.contextmanager
def blamed_on(path: str) -> Iterator[None]:
    """Converts a failure to read or decode into a `DecodeError`."""
    try:
        yield
    except (DecodeError, ShardChanged):
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        raise DecodeError(path, _cause(error)) from as_cause(error)


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    if isinstance(error, av.FFmpegError):
        return f"it is damaged, or no video ({error.strerror})"
    if isinstance(error, OSError):
        return f"the file cannot be read ({error.strerror})"
    return str(error)


def checked_stamp(path: str, expected: Stamp | None = None) -> Stamp:
    return video_file.checked_stamp(path, path, expected)


@contextlib.contextmanager
def container_of(video: str | Origin, **options: str) -> Iterator[Any]:
    """A playlist under a video's name reaches no network, and from a shard no other file."""
    if isinstance(video, Origin) and isinstance(video.source, str) and video.cache() is None:
        try:
            with container_of(video.source, **options) as own:
                yield own
        finally:
            video.check()
        return
    source: Any = (
        contextlib.nullcontext(f"file:{video}") if isinstance(video, str) else VideoFile(video)
    )
    allowed = {"protocol_whitelist": "file" if isinstance(video, str) else "none"}
    options |= allowed
    with source as file, av.open(file, "r", container_options=options, **_OPEN_OPTIONS) as own:
        yield own


@contextlib.contextmanager
def opened(video: str | Origin, strict: bool = True) -> Iterator[Any]:
    """The file's first video stream, with a decoder that uses the calling thread alone."""
    with container_of(video) as container:
        cover = av.stream.Disposition.attached_pic
        stream = next(
            (one for one in container.streams.video if cover not in one.disposition), None
        )
        if stream is None:
            raise ValueError("it has no video stream")
        if stream.codec_context is None:
            raise ValueError("PyAV has no decoder for its codec")
        configure(stream.codec_context, strict)
        yield stream


def configure(decoder: Any, strict: bool) -> None:
    decoder.thread_count = 1
    if strict and decoder.name in STRICT_CODECS:
        decoder.options = {"err_detect": "crccheck+explode"}


def stated_size(stream: Any, head: bytes) -> int:
    """The least that the file holds by its own account. `head` is its first bytes."""
    if (
        "matroska" in stream.container.format.name
        and (at := head.find(_MATROSKA_SEGMENT, 0, -1) + 4) > 3
    ):
        length = 9 - head[at].bit_length()
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(head[at : at + length], "big") & unknown
        return 0 if size == unknown else at + length + size
    listed = stream.index_entries
    return listed[-1].pos + listed[-1].size if len(listed) else 0


def packets_of(stream: Any) -> Iterator[Any]:
    return (packet for packet in stream.container.demux(stream) if packet.size)


def starts_damaged(video: Origin, stream: int) -> bool:
    """Whether the demuxer marks a stream's first packet, before FFmpeg's parser has had it."""
    with container_of(video, fflags="+noparse+nofillin", analyzeduration="1") as container:
        return any(one.is_corrupt for one in itertools.islice(container.demux(streams=stream), 1))


def position_of(packet: Any) -> int:
    return -1 if packet.pos is None else packet.pos


def read(video: Video, stretch: Stretch) -> tuple[bytes, Ints]:
    """Bytes that hold the stretch's packets, and where each starts in them."""
    if len(video.offsets):
        return _read_directly(video, stretch.packets)
    video.origin.check()  # FFmpeg would wait for ever if it had become a named pipe
    sizes = video.sizes[stretch.packets]
    return b"".join(map(bytes, demuxed(video, stretch))), np.cumsum(sizes) - sizes


def packet_bytes(video: Video, packets: Ints) -> Iterator[bytes]:
    """Each of those packets, of a video whose index has their offsets."""
    for at in range(0, len(packets), _READ_AT_ONCE):
        data, starts = _read_directly(video, part := packets[at : at + _READ_AT_ONCE])
        for start, size in zip(starts.tolist(), video.sizes[part].tolist(), strict=True):
            yield data[start : start + size]


def _read_directly(video: Video, packets: Ints) -> tuple[bytes, Ints]:
    offsets, sizes = video.offsets[packets], video.sizes[packets]
    start, end = min(offsets.tolist()), max((offsets + sizes).tolist())
    with VideoFile(video.origin) as file:
        data = file.read_at(start, end - start)
    if len(data) < end - start:
        raise ValueError(CHANGED)
    return data, offsets - start


def demuxed(video: Video, stretch: Stretch) -> Iterator[Any]:
    """The stretch's packets through the demuxer, with their side data."""
    wanted = set(stretch.packets.tolist())
    with contextlib.closing(_from_entry(video, stretch.entry)) as packets:
        for number in range(stretch.packets[0], stretch.packets[-1] + 1):
            packet = next(packets, None)
            if packet is None or packet.size != video.sizes[number]:
                raise ValueError(CHANGED)
            if number in wanted:
                try:
                    yield packet
                except GeneratorExit:  # a reader is dropped, perhaps long after its file has gone
                    with contextlib.suppress(OSError, ValueError):
                        packets.close()
                    raise


def _from_entry(video: Video, entry: int) -> Any:
    if entry:
        with opened(video.origin) as stream:
            # MPEG program streams and ASF land late.
            for early in (0, round(_SEEK_EARLY_SECONDS / stream.time_base)):
                with contextlib.suppress(av.FFmpegError):
                    stream.container.seek(int(video.entry_dts[entry]) - early, stream=stream)
                packets = packets_of(stream)
                if (found := _find_entry(video, entry, packets)) is not None:
                    yield found
                    yield from packets
                    return
    # A seek may land anywhere. Counting from the start is slow, but always right.
    with opened(video.origin) as stream:
        yield from itertools.islice(packets_of(stream), video.entry_packets[entry], None)


def _find_entry(video: Video, entry: int, packets: Iterator[Any]) -> Any:
    """Packets may share a position or have none, and a seek may upset one of their two times."""
    position, size = video.entry_positions[entry], video.sizes[video.entry_packets[entry]]
    dts, pts = video.entry_dts[entry], video.entry_pts[entry]
    for packet in packets:
        same_time = packet.dts == dts or packet.pts == pts
        if same_time and (position_of(packet), packet.size) == (position, size):
            return packet
        if packet.dts is not None and packet.dts > max(dts, pts):
            break
    return None
