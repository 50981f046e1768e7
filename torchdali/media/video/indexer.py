"""Builds a video's index, from its packets alone if each is one frame, or else by decoding it."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import av
import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.io.ram_cache import using
from torchdali.io.stamp import sampled_stamp, whole_file
from torchdali.media.image import pillow
from torchdali.media.video import demux, mpeg4, pyav
from torchdali.media.video.damage import DamageMap
from torchdali.media.video.index import (
    AFTER_LOSS,
    CLEAN_START,
    DAMAGED,
    MAX_REORDERING,
    RECOVERY_POINT,
    UNREFERENCED,
    Oddity,
    Stretch,
    Video,
)
from torchdali.media.video.packets import Packets
from torchdali.media.video.video_file import Origin
from torchdali.media.video.yuv import FrameFormat, checksum_of, format_of, shared_format

_MAX_TRIALS = 500  # each opens the file anew, which takes time in proportion to its length
_B_PICTURE = 3
_B_IS_UNREFERENCED = ("mpeg1video", "mpeg2video")


class _Frames(NamedTuple):
    """A video's frames, as its packets or a decoder give them."""

    formats: list[FrameFormat]  # each that occurs, from the first frame's on
    packets: Ints
    entries: list[tuple[int, int]]  # the packet and the frame of each
    checksums: list[int]  # if they were decoded
    is_interlaced: bool = False


def index(path: str, for_many_clips: bool = True) -> Video:
    with demux.blamed_on(path), using(None):
        demux.checked_stamp(path)
        video = index_of(Origin(path, path, sampled_stamp(path)), for_many_clips)
        content = whole_file(path)
        demux.checked_stamp(path, video.stamp)
        video.stamp = video.stamp._replace(content=content)
        return video


def index_of(origin: Origin, for_many_clips: bool = False) -> Video:
    """`for_many_clips` is worth decoding the video twice more, if that makes each clip cheaper."""
    path = origin.name
    with demux.blamed_on(path):
        with demux.opened(origin) as stream:
            _check_size(stream.codec_context)
            packets = Packets(stream, origin)
        frames = _from_packets(packets) or _by_decoding(origin, packets)
        packets.time_the_timeless(frames.packets)
        order = np.argsort(packets.times[frames.packets], kind="stable")
        if np.abs(order - np.arange(len(order))).max() > MAX_REORDERING:
            cause = "its timestamps jump back between two keyframes"
            raise DecodeError(path, cause, remedy='Remux it, or pass on_error="skip".')
        ticks, last = packets.times[frames.packets[order]], frames.packets[order[-1]]
        on_screen = int(packets.durations[last]) if packets.timed else 0
        plain = packets.offsets.min() >= 0 and not packets.changes_context
        oddities = _oddities(packets, frames)
        video = Video(
            path,
            origin.stamp,
            packets.codec,
            shared_format(frames.formats),
            packets.units.parameter_sets if packets.units else b"",
            packets.units.length_bytes if packets.units else 0,
            (packets.time_base.numerator, packets.time_base.denominator),
            int(ticks[-1] - ticks[0]) + (on_screen if on_screen > 0 else packets.period),
            ticks - ticks[0] if packets.timed else np.arange(len(ticks)),
            frames.packets,
            packets.sizes,
            packets.flags & ~CLEAN_START if packets.changes_context else packets.flags,
            packets.offsets if plain else packets.offsets[:0],
            **_entry_fields(packets, frames.entries),
            lost_frames=_misplaced(packets, order, oddities),
            oddities=oddities,
            source=None if origin.source is path else origin.source,
            cacheable=origin.cacheable,
        )
        # FFmpeg times the fields of MPEG-4's B-frames by the first one that it has decoded.
        is_regular = plain and not (oddities or frames.is_interlaced)
        if for_many_clips and video.codec == "mpeg4" and is_regular:
            video = _skipping_b_frames(video, frames.checksums)
        return _verified(video, packets, frames.checksums) if frames.checksums else video


def _check_size(picture: Any) -> None:
    if picture.width * picture.height > pillow.pixel_limit():
        raise ValueError(f"its frames have more than {pillow.pixel_limit():,.0f} pixels")


def _oddities(packets: Packets, frames: _Frames) -> Oddity:
    units = packets.units
    is_spliced = units and packets.has_true_times and units.is_spliced(packets.times)
    found = {
        Oddity.CUT: packets.is_cut,
        Oddity.DAMAGED: (packets.flags & (DAMAGED | AFTER_LOSS)).any(),
        Oddity.SPLICED: is_spliced,
        Oddity.JOINED: len(packets.joints),
        Oddity.CHANGING: len(frames.formats) > 1,
        Oddity.MONOCHROME: units and units.is_monochrome,
    }
    return Oddity(sum(oddity for oddity, is_there in found.items() if is_there))


def _misplaced(packets: Packets, order: Ints, oddities: Oddity) -> Ints:
    """The frames that a decoder mixes up at a splice, which would get one another's times."""
    has_own_times = Oddity.SPLICED in oddities and (np.diff(packets.times) < 0).any()
    return np.flatnonzero((order != np.arange(len(order))) & has_own_times)


def _from_packets(packets: Packets) -> _Frames | None:
    """None unless each packet that is shown is certain to give one frame, in order of time."""
    first, keys, times = packets.first_frame, packets.keys, packets.times
    if first is None or first.is_corrupt or not len(packets.shown) or packets.units is None:
        return None
    form = format_of(first)
    frame_packets = packets.shown[np.argsort(times[packets.shown])]
    ticks = times[frame_packets]
    sound = (
        packets.has_true_times
        and packets.starts_well
        and not packets.changes_context
        and not (packets.flags & (DAMAGED | AFTER_LOSS)).any()
        and packets.units.are_frames(times)
        and keys[:1].tolist() == [0]
        and packets.flags[0] & CLEAN_START
        and (packets.flags[keys] & (CLEAN_START | RECOVERY_POINT)).all()
        and not first.interlaced_frame  # each field may have a packet
        and times[0] <= ticks[0] == first.pts
        and (np.diff(ticks) > 0).all()
        and (np.maximum.accumulate(times)[keys] == times[keys]).all()
        # A file that has lost its presentation times gives them in the order of decoding.
        and not (packets.reorders and (np.diff(times) > 0).all())
        # FFmpeg decodes other layouts according to an encoder's name in the first packet.
        and (packets.codec == "av1" or (form.shift_x, form.shift_y) == (1, 1))
    )
    if not sound:
        return None
    frames = np.searchsorted(ticks, times[keys])
    entries = list(zip(keys.tolist(), frames.tolist(), strict=True))
    return _Frames([form], frame_packets, entries, [])


def _by_decoding(origin: Origin, packets: Packets, strict: bool = True) -> _Frames:
    """Also adds what the decoder finds to the packets' flags."""
    formats: dict[FrameFormat, None] = {}
    flags, numbers, checksums, failed = packets.flags, list[int](), list[int](), list[int]()
    is_interlaced = False
    with demux.opened(origin, strict) as stream:
        numbered = enumerate(itertools.islice(demux.packets_of(stream), len(flags)))
        for frame in pyav.tagged_frames(stream.codec_context, numbered, failed.append):
            if frame.pts is None:
                raise ValueError(f"frame {len(numbers)} belongs to no packet")
            _check_size(frame)
            flags[frame.pts] |= DAMAGED * frame.is_corrupt
            if packets.codec in _B_IS_UNREFERENCED and frame.pict_type == _B_PICTURE:
                flags[frame.pts] |= UNREFERENCED * bool(flags[frame.pts] & DAMAGED)
            form = format_of(frame)
            formats.setdefault(form._replace(orientation=next(iter(formats), form).orientation))
            is_interlaced |= bool(frame.interlaced_frame)
            numbers.append(frame.pts)
            checksums.append(checksum_of(frame))
    failed = [number for number in failed if not pyav.lacks_its_past(flags, number)]
    flags[failed] |= DAMAGED
    if failed and strict and packets.codec in demux.STRICT_CODECS:
        return _by_decoding(origin, packets, strict=False)  # which gives damaged frames a number
    if not numbers:
        raise ValueError("it is damaged, or no video (none of its frames decodes)")
    return _Frames(list(formats), np.array(numbers), [(0, 0)], checksums, is_interlaced)


def _entry_fields(packets: Packets, entries: list[tuple[int, int]]) -> dict[str, Any]:
    numbers, frames = np.array(entries).T
    return {
        "entry_packets": numbers,
        "entry_frames": frames,
        "entry_dts": packets.seek_times[numbers],
        "entry_pts": packets.stated_times[numbers],
        "entry_positions": packets.positions[numbers],
    }


def _skipping_b_frames(video: Video, checksums: list[int]) -> Video:
    """Its B-frames are marked if it gives the same frames with all of them, and with none."""
    marked = mpeg4.with_skippable_b_frames(video)
    if marked is None:
        return video
    trials = [np.flatnonzero(marked.flags & UNREFERENCED == 0)]
    if not np.array_equal(marked.sizes, video.sizes):  # or else the checksums are of these packets
        trials.append(np.arange(len(video.sizes)))
    is_exact = all(_reproduces(marked, Stretch(0, packets), checksums) for packets in trials)
    return marked if is_exact else video


def _verified(video: Video, packets: Packets, checksums: list[int]) -> Video:
    """Keeps each keyframe from which a fresh decoder gives the frames of the sequential decode.

    The frames that no keyframe leads to without passing damage are lost.
    """
    damage = DamageMap(video)
    numbers, frames = np.unique(video.frame_packets, return_index=True)
    # No later frame may come before it in the file.
    usable = np.minimum.accumulate(video.frame_packets[::-1])[::-1][frames] == numbers
    usable &= np.isin(numbers, packets.keys) & (numbers > 0) & ~damage.is_damaged[numbers]
    numbers, frames = numbers[usable], frames[usable]
    certain = packets.intra_only and not packets.changes_context
    step = 1 if certain else len(numbers) // _MAX_TRIALS + 1
    after_damage = np.unique(np.searchsorted(numbers, damage.places))[:_MAX_TRIALS]
    tried = np.union1d(np.arange(len(numbers))[::-step], after_damage[after_damage < len(numbers)])
    entries, stop = [], len(video.sizes)
    for entry in zip(numbers[tried[::-1]].tolist(), frames[tried[::-1]].tolist(), strict=True):
        trial = dataclasses.replace(video, **_entry_fields(packets, [(0, 0), entry]))
        if certain or _reproduces(trial, Stretch(1, damage.sound_packets(*entry, stop)), checksums):
            entries.append(entry)
            stop = entry[0]
    entries = [(0, 0), *entries[::-1]]
    lost = np.union1d(video.lost_frames, damage.lost_frames(entries))
    if len(lost) == len(video.ticks):
        raise ValueError("all its frames are damaged")
    return dataclasses.replace(video, **_entry_fields(packets, entries), lost_frames=lost)


def _reproduces(video: Video, stretch: Stretch, checksums: list[int]) -> bool:
    first = video.entry_frames[stretch.entry]
    missing = int(np.isin(video.frame_packets[first:], stretch.packets).sum())
    try:
        with demux.opened(video.origin) as stream:
            for number, frame in pyav.frames_of(video, stretch, stream.codec_context):
                if checksum_of(frame) != checksums[number]:
                    return False
                missing -= 1
    except (av.FFmpegError, ValueError):
        return False
    return not missing
