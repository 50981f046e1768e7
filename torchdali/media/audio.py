"""Decodes a stretch of a video's sound, aligned with its frames by the timestamps."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
import numpy.typing as npt

from torchdali.core.errors import DecodeError
from torchdali.media.video import demux
from torchdali.media.video.index import MAX_REORDERING, Oddity, Video
from torchdali.media.video.video_file import Origin

Samples = npt.NDArray[np.float32]

_WARM_UP = 0.25  # seconds that a decoder is fed before its output counts; Opus asks for 0.08
_MARGIN = 0.02  # seconds on either side, for the resampler's filter
_SEEK_EARLY = 0, 3, math.inf  # MPEG streams and ASF land late
_RESYNC = 1.5  # seconds; a program stream has a timestamp at least every 0.7


def read_sound(video: Video, start: float, count: int, rate: int) -> Samples | None:
    """`count` mono samples from `start` seconds after the first frame. None without a track."""
    with demux.blamed_on(video.path):
        video.origin.check()
        margin = math.ceil(_MARGIN * rate)
        try:
            found = _native(video, start - margin / rate, (count + 2 * margin) / rate)
        except av.FFmpegError as error:
            raise DecodeError(video.path, f"its sound is damaged ({error.strerror})") from error
        if found is None:
            return None
        samples = _resampled(*found, rate)[margin : margin + count]
        return np.pad(samples, (0, count - len(samples)))


def _origin(video: Video, container: Any) -> float:
    """The first frame's time on the container's clock."""
    tick = video.time_base[0] / video.time_base[1]
    # AVI has no times of presentation. FFmpeg's guesses are late by the decoder's delay.
    if container.format.name == "avi":
        return video.entry_dts.item(0) * tick
    if video.frame_packets[0] == 0:
        return video.entry_pts.item(0) * tick
    earliest = _earliest.__wrapped__ if isinstance(video.source, np.ndarray) else _earliest
    return earliest(video.origin, tuple(video.frame_packets[:MAX_REORDERING].tolist()))


@functools.lru_cache(maxsize=1024)
def _earliest(origin: Origin, numbers: tuple[int, ...]) -> float:
    with demux.opened(origin) as stream:
        packets = list(itertools.islice(demux.packets_of(stream), max(numbers) + 1))
        times = [packets[at].dts if packets[at].pts is None else packets[at].pts for at in numbers]
        return float(min(time or 0 for time in times) * stream.time_base)


def _native(video: Video, start: float, seconds: float) -> tuple[Samples, int] | None:
    """At the track's own rate, with silence wherever it has nothing."""
    for early in _SEEK_EARLY:
        with demux.container_of(video.origin) as container:
            if not container.streams.audio:
                return None
            stream = container.streams.audio[0]
            if stream.codec_context is None:
                raise ValueError("PyAV has no decoder for its sound")
            if Oddity.JOINED in video.oddities:
                cause = f"{Oddity.JOINED.description}, so its sound cannot be placed"
                raise DecodeError(video.path, cause, remedy='Remux it, or pass on_error="skip".')
            # A seek in a program stream lands within a frame. Until the next timestamp after
            # that, its packets are fragments or have the wrong time.
            early += _RESYNC * (container.format.name == "mpeg")
            begin = _origin(video, container) + start
            if (packets := _packets_from(stream, begin - _WARM_UP, early)) is not None:
                return _placed(stream, packets, begin, seconds)
    raise AssertionError("reading from the start cannot land late")


def _packets_from(stream: Any, time: float, early: float) -> Iterator[Any] | None:
    """The track's packets from about that time on. None if a seek lands after it."""
    container, first = stream.container, (stream.start_time or 0) * stream.time_base
    seeks = time - early > first
    if seeks:
        with contextlib.suppress(av.FFmpegError):
            container.seek(int((time - early) / stream.time_base), stream=stream)
    packets = demux.packets_of(stream)
    latest = next(packets, None)
    if seeks and (latest is None or latest.pts is None or latest.pts * stream.time_base > time):
        return None
    kept, ticks = [] if latest is None else [latest], math.floor(time / stream.time_base)
    for packet in packets:
        if packet.pts is not None and packet.pts > ticks:
            return itertools.chain(kept, [packet], packets)
        kept = [packet] if packet.pts is not None else [*kept, packet]
    return iter(kept)


def _placed(
    stream: Any, packets: Iterator[Any], begin: float, seconds: float
) -> tuple[Samples, int]:
    decoder, tick = stream.codec_context, float(stream.time_base)
    exact = decoder.name.startswith("pcm")
    samples, rate, at = np.zeros(0, np.float32), 0, None
    for frame in _frames(decoder, packets):
        if not rate:
            rate, samples = frame.rate, np.zeros(math.ceil(seconds * frame.rate), np.float32)
        if frame.rate != rate:
            raise ValueError(f"its sound changes from {rate} to {frame.rate} samples a second")
        # Timestamps are rounded, so a frame follows the last unless they show a gap.
        stated = round(((frame.pts or 0) * tick - begin) * rate)
        slack = tick * rate + 1 if exact else max(tick * rate, frame.samples / 2)
        if at is None or (frame.pts is not None and abs(stated - at) > slack):
            at = stated
        if at >= len(samples):
            break
        if at + frame.samples > 0:
            own = _mono(frame)[max(-at, 0) : len(samples) - at]
            samples[max(at, 0) :][: len(own)] = own
        at += frame.samples
    return samples, rate


def _frames(decoder: Any, packets: Iterator[Any]) -> Iterator[Any]:
    # A decoder that starts in the middle may lack what its first packets refer to.
    for number, packet in enumerate(itertools.chain(packets, [None])):
        try:
            yield from decoder.decode(packet)
        except av.InvalidDataError:
            if number > 1:
                raise


def _mono(frame: Any) -> Samples:
    """The mean of the channels."""
    kind = np.dtype(av.audio.frame.format_dtypes[frame.format.name])
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        planes = [np.frombuffer(plane, kind, frame.samples) for plane in frame.planes]
    else:
        planes = [
            *np.frombuffer(frame.planes[0], kind, frame.samples * channels).reshape(-1, channels).T
        ]
    mean = sum(planes[1:], planes[0].astype(np.float32)).astype(np.float32) / channels
    if kind.kind == "f":
        return mean
    return mean / 2 ** (8 * kind.itemsize - 1) - (kind.kind == "u")


def _resampled(samples: Samples, own_rate: int, rate: int) -> Samples:
    if own_rate == rate or not len(samples):
        return samples
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.rate = own_rate
    resampler = av.AudioResampler("flt", "mono", rate)
    parts = resampler.resample(frame) + resampler.resample(None)
    return np.concatenate([samples[:0], *(part.to_ndarray()[0] for part in parts)])
