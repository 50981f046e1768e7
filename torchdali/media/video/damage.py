"""Works out which frames of a video depend on its damaged or missing pictures."""

from __future__ import annotations

import numpy as np

from torchdali.core.draws import Ints
from torchdali.media.video.index import AFTER_LOSS, DAMAGED, NEEDS_PAST, UNREFERENCED, Video


class DamageMap:
    """The places at which a video's flags show damage. An entry is a keyframe's (packet, frame)."""

    def __init__(self, video: Video) -> None:
        self._video, flags = video, video.flags
        self.is_damaged = flags & DAMAGED != 0
        self.places = np.flatnonzero(flags & (DAMAGED | AFTER_LOSS))
        self._references = np.flatnonzero(flags & (DAMAGED | UNREFERENCED) == DAMAGED)
        self._losses = np.flatnonzero(flags & AFTER_LOSS)

    def sound_packets(self, packet: int, frame: int, stop: int) -> Ints:
        """Those before `stop` that a decoder gets right from this entry on."""
        numbers = np.arange(packet, min(stop, self._reach(packet, frame)))
        return numbers[~self.is_damaged[numbers]]

    def lost_frames(self, entries: list[tuple[int, int]]) -> Ints:
        packets = self._video.frame_packets
        if not len(self.places):
            return packets[:0]
        counts = np.diff([frame for _, frame in entries], append=len(packets))
        reaches = np.repeat([self._reach(*entry) for entry in entries], counts)
        return np.flatnonzero(self.is_damaged[packets] | (packets >= reaches))

    def _reach(self, packet: int, frame: int) -> int:
        """The first packet that damage spoils for a decoder that starts at this entry."""
        video, start = self._video, packet
        if packet:  # a verified keyframe's frames do not depend on its leading pictures
            start += 1
            while start < len(video.flags) and self._leads(start, frame):
                start += 1
        reference = self._references[np.searchsorted(self._references, start) :]
        loss = self._losses[np.searchsorted(self._losses, packet, "right") :]
        return int(min([len(video.flags), *reference[:1], *loss[:1]]))

    def _leads(self, packet: int, frame: int) -> bool:
        shown = self._video.packet_frames[packet]
        return bool(0 <= shown < frame or self._video.flags[packet] & NEEDS_PAST)
