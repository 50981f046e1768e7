"""Chooses a WebDataset sample's members by extension, and decodes those that are targets."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from torchdali.core import json_text
from torchdali.core.fetch_context import sample_units
from torchdali.datasets.deferred import Deferred
from torchdali.datasets.shards.contents import (
    KEY,
    URL,
    Loaded,
    Parts,
    ShardContents,
    Target,
    name_of,
)
from torchdali.datasets.shards.index import INTEGERS, kind_of
from torchdali.datasets.shards.records import BadSample
from torchdali.datasets.shards.tar import TAR
from torchdali.datasets.video.sampling import ClipSampling
from torchdali.io.cached_files import through
from torchdali.io.member import Member
from torchdali.io.ram_cache import active_cache
from torchdali.media.video.clip import EncodedClip
from torchdali.media.video.lone_videos import video_of

IMAGES = "jpg;jpeg;png;webp;ppm;pgm;bmp;tif;tiff"
_PICKLES = frozenset("pyd pickle pkl pth pt".split())
_DECODERS: dict[str, tuple[str, Any]] = {
    **dict.fromkeys(INTEGERS, ("an integer", int)),
    **dict.fromkeys(("txt", "text", "transcript"), ("UTF-8 text", bytes.decode)),
    **dict.fromkeys(("json", "jsn"), ("JSON", json_text.loads)),
    "npy": (
        "a NumPy array without objects",
        lambda data: np.lib.format.read_array(io.BytesIO(data), allow_pickle=False),
    ),
}


def _extensions(choice: str) -> tuple[str, ...]:
    if not isinstance(choice, str):
        raise TypeError(f'Members are chosen by extension, such as "jpg;png", not by {choice!r}.')
    extensions = tuple(one.strip().lstrip(".").lower() for one in choice.split(";"))
    if not _PICKLES.isdisjoint(map(kind_of, extensions)):
        raise ValueError(
            f"{choice!r} members are pickles, which can run any code, and torchdali loads none. "
            "Store such values as npy or json."
        )
    return extensions


class Members(ShardContents):
    """The `ShardContents` of tar shards whose samples are images."""

    form = TAR

    def __init__(self, pixels: str, target: Target, exif_transpose: bool) -> None:
        super().__init__(target, exif_transpose)
        self.sources = _extensions(pixels)
        self._choices = {name: _extensions(name) for name in self._names if name not in (KEY, URL)}
        self._wanted = {*self.sources, *(one for own in self._choices.values() for one in own)}
        only = () if self._several else next(iter(self._choices.values()), ())
        self.label = only if INTEGERS.issuperset(map(kind_of, only)) else ()

    def wanted(self, extension: str, size: int) -> bool:
        return extension in self._wanted

    def check(self, extensions: set[str], shard: str) -> None:
        for choice in self.sources, *self._choices.values():
            if extensions.isdisjoint(choice):
                raise ValueError(
                    f"No sample of {shard} or the other shards has a member {';'.join(choice)}. "
                    f"They have: {', '.join(sorted(extensions)[:20])}.\nChoose among those with "
                    f'`image`, `video` and `target`. target="{KEY}" needs no member.'
                )

    def load(self, shard: str, key: str, parts: Parts) -> Loaded:
        source = _first(parts, self.sources)[1]
        target = self._target(
            shard, key, lambda name: _decoded(*_first(parts, self._choices[name]))
        )
        return source, name_of(shard, key), target


def _first(parts: Parts, choice: tuple[str, ...]) -> tuple[str, Any]:
    for extension in choice:
        if isinstance(part := parts.get(extension), BadSample):
            raise BadSample(*part.args)
        if part is not None:
            return extension, part
    raise BadSample(
        f"it has no member {';'.join(choice)}, only {', '.join(parts)}",
        "Choose other members with `image`, `video` and `target`, write a sample's members next to "
        'each other (tar --sort=name), or pass on_error="skip".',
    )


def _decoded(extension: str, part: Any) -> Any:
    if isinstance(part, int):
        return part
    data = bytes_of(part)
    meaning, decode = _DECODERS.get(kind_of(extension), ("", bytes))
    try:
        value = decode(data)
        if decode is int and abs(value) >= 2**63:
            raise ValueError("it has over 64 bits")
    except Exception as error:  # NumPy raises half a dozen types for a damaged header
        raise BadSample(f"its member {extension} is not {meaning} ({error!s:.100})") from None
    return value


def bytes_of(part: Member | bytes) -> bytes:
    if isinstance(part, Member) and isinstance(kept := through(part, active_cache()), np.ndarray):
        return kept.tobytes()
    return part.read() if isinstance(part, Member) else part


class VideoMembers(Members):
    """The `ShardContents` of tar shards whose samples are videos, each giving one clip."""

    has_images = False

    def __init__(self, video: str, target: Target, sampling: ClipSampling, layout: str) -> None:
        super().__init__(video, target, False)
        self._sampling, self._layout = sampling, layout

    def pixels(self, source: Member | bytes, name: str, transform: Deferred) -> Any:
        video, draws = video_of(source, name), self._sampling.draws
        frames, _ = self._sampling.clip(0, len(video.ticks), sample_units(draws) if draws else None)
        return EncodedClip.of_video(video, frames, self._layout).through(transform.transform)
