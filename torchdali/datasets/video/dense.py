"""Makes the targets that have a value for each pixel of each frame: masks, or a second clip."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError, DecodeError
from torchdali.core.fetch_context import current_fetch, goes_with_the_pixels
from torchdali.core.plurals import counted
from torchdali.datasets.video.frame_source import FrameCatalog, frames_in
from torchdali.datasets.video.spans import Clip
from torchdali.datasets.video.spatial import SpatialTargets, together
from torchdali.datasets.video.videos import VideoSet
from torchdali.labels.classes import IGNORE
from torchdali.labels.companions import Companions, Masks
from torchdali.labels.timeline import Bools
from torchdali.media import class_map
from torchdali.media.video.catalog import VideoCatalog
from torchdali.media.video.clip import EncodedClip, laid_out
from torchdali.transforms.lowering.lower import Lowerer, first_lowered, lower
from torchdali.transforms.lowering.paired import chains_for
from torchdali.transforms.lowering.sample import fresh_key, run_chain


def open_companions(companions: Companions, owners: Ints) -> VideoCatalog | FrameCatalog:
    paths = [companions.paths[owner] for owner in owners.tolist()]
    if not companions.are_folders:
        return VideoCatalog(paths)
    patterns = ["*.[pP][nN][gG]"] if isinstance(companions, Masks) else []
    return FrameCatalog(paths, [frames_in(path, *patterns, None) for path in paths], None)


def dense_targets(companions: Companions, videos: VideoSet, others: VideoSet) -> SpatialTargets:
    if isinstance(companions, Masks):
        return MaskTargets(companions, videos, others)
    return PairTargets(videos, others)


def _check_counts(videos: VideoSet, others: VideoSet) -> None:
    own, theirs = videos.frame_counts, others.frame_counts
    for video in np.flatnonzero((own != theirs) & (own > 0) & (theirs > 0))[:1].tolist():
        frames = counted(theirs[video], "frame")
        cause = f"it has {frames}, and {videos.paths[video]} has {own[video]}"
        raise AnnotationError(others.paths[video], cause, remedy="Give both the same frames.")
    if videos.are_folders and others.are_folders:
        for video in sorted(videos.gaps.keys() | others.gaps.keys()):
            _check_gaps(videos, others, video)


def _check_gaps(videos: VideoSet, others: VideoSet, video: int) -> None:
    """For two folders with as many files, which are to be paired in order."""
    own, theirs = videos.frame_numbers(video), others.frame_numbers(video)
    if len(own) == len(theirs) and (own != theirs).any():
        cause = f"other files are missing from it than from {videos.paths[video]}"
        raise AnnotationError(others.paths[video], cause, remedy="Give both the same frames.")


def _size_error(path: str, size: Any, video: EncodedClip, remedy: str) -> DecodeError:
    cause = "it is {1}x{0}, and {2} is {4}x{3}".format(*size, video.name, *video.frame_size())
    return DecodeError(path, cause, remedy=f'{remedy}, or pass on_error="skip".')


class PairTargets(SpatialTargets):
    """Targets that are the same frames of a second video, transformed with the same draws."""

    description = "a second clip, which takes the same way with the same draws"

    def __init__(self, videos: VideoSet, others: VideoSet) -> None:
        _check_counts(videos, others)
        self._others = others

    def through(self, clip: Clip, video: EncodedClip, transform: Any) -> tuple[Any, Any]:
        if error := self._others.error(clip.video):
            raise error.detached()
        frames = np.where(video.frames < 0, video.frames, clip.frames)
        clips = video, self._others.clip(clip.video, frames, video.layout)
        sizes = np.array([one.frame_size() for one in clips])
        factors = sizes[:, 0] // sizes[:, 0].min()
        if (sizes != factors[:, None] * sizes.min(0)).any():
            remedy = "Make one a whole number of times as large as the other"
            raise _size_error(clips[1].name, sizes[1], video, remedy)
        scales = factors.item(0), factors.item(1)
        if (fetch := current_fetch()) is not None:
            return fetch.defer_pair(transform, clips, scales)
        key, chains = fresh_key(), chains_for(lower(transform), scales)
        first, second = (
            laid_out(run_chain(chain, one.decode(), key), video.layout)
            for one, chain in zip(clips, chains, strict=True)
        )
        return first, second

    def changed(self, target: Any, function: Callable[[Any], Any]) -> Any:
        raise ValueError(
            "A paired clip goes through `transform` on the GPU, so it takes no `target_transform`. "
            "Change it alone in the loader's batch_transform."
        )


class MaskTargets(SpatialTargets):
    """Targets that are a segmentation mask for each frame, transformed with the clip."""

    description = "masks, which are decoded and follow the clip"

    def __init__(self, masks: Masks, videos: VideoSet, others: VideoSet) -> None:
        self._masks, self._others = masks, others
        # By video, the frame of each of its mask files. A fraction is a frame that is missing.
        self._sparse: dict[int, Any] = {}
        readable = np.flatnonzero((videos.frame_counts > 0) & (others.frame_counts > 0)).tolist()
        if masks.are_folders:
            found = ((video, self._frames_of_files(videos, video)) for video in readable)
            self._sparse = {
                at: own
                for at, own in found
                if not np.array_equal(own, np.arange(videos.frame_counts[at]))
            }
        else:
            _check_counts(videos, others)
            for video in readable[:1]:
                class_map.check_video(others.index(video), masks.palette)

    def _frames_of_files(self, videos: VideoSet, video: int) -> Any:
        """By the numbers in their names, by the names of the video's frames, or in order."""
        others, first, count = self._others, self._masks.first, videos.frame_counts[video]
        if first is None and others.frame_counts[video] == count and not videos.are_folders:
            return np.arange(count)
        stems = [os.path.splitext(name)[0] for name in others.frame_names(video)]
        if first is None:
            names = videos.frame_names(video) if videos.are_folders else []
            places = {os.path.splitext(name)[0]: at for at, name in enumerate(names)}
            frames: Any = np.array([places.get(stem, -1) for stem in stems], np.int64)
            if len(frames) == count and frames.max() < 0:
                _check_gaps(videos, others, video)
                frames = np.arange(count)
        elif flaw := videos.flaws.get(video):
            cause = f"it is not clear which frames the files of {videos.paths[video]} are ({flaw})"
            remedy = "Name the masks like the frames, and leave `first` out."
            raise AnnotationError(others.paths[video], cause, remedy=remedy)
        else:
            digits = (re.findall("[0-9]+", stem)[-1:] or ["-1"] for stem in stems)
            frames = np.array([min(int(last) - first, 2**62) for (last,) in digits], np.int64)
            if video in videos.gaps:
                frames = np.interp(frames, videos.gaps[video], np.arange(count), -1, count)
        if not (np.diff(frames, prepend=-1) > 0).all() or frames[-1] >= count:
            cause = (
                f"its {counted(len(stems), 'mask')}, {stems[0]} to {stems[-1]}, cannot be placed "
                f"among the {counted(count, 'frame')} of {videos.paths[video]}"
            )
            remedy = "Name them like the frames, or pass the first frame's number as `first`."
            raise AnnotationError(others.paths[video], cause, remedy=remedy)
        return frames

    def _places(self, clip: Clip) -> Ints:
        """Each frame's place among the video's masks, or -1."""
        if (frames := self._sparse.get(clip.video)) is None:
            return np.where(clip.valid, clip.frames, -1)
        places = np.minimum(frames.searchsorted(clip.frames), len(frames) - 1)
        return np.where(clip.valid & (frames[places] == clip.frames), places, -1)

    def labelled(self, clip: Clip) -> Bools:
        return self._places(clip) >= 0

    def classes(self) -> list[Any]:
        return list(self._masks.classes)

    def through(self, clip: Clip, video: EncodedClip, transform: Any) -> tuple[Any, Any]:
        if error := self._others.error(clip.video):
            raise error.detached()
        places = self._places(clip)
        known = self._read(clip.video, np.unique(places[places >= 0]), video)
        wide = any(ids.dtype.itemsize > 1 and ids.dtype != np.int16 for ids in known.values())
        stack = np.empty((len(places), *video.frame_size()), np.int32 if wide else np.int16)
        for row, place in enumerate(places.tolist()):
            stack[row] = known.get(place, IGNORE)
        if self._masks.ignore is not None:
            stack[stack == self._masks.ignore] = IGNORE
        pixels, mask = together(video, tv_tensors.Mask(torch.from_numpy(stack)), transform)
        # Padding a frame fills in some class. An unknown callable may have moved the frames.
        if (places < 0).any() and not first_lowered(Lowerer(2, False, True)(transform)):
            mask[torch.from_numpy(places < 0)] = IGNORE
        if clip.kept is not None and len(mask) == len(places):
            kept = mask[torch.from_numpy(clip.kept)]
            mask = tv_tensors.wrap(kept, like=mask) if isinstance(mask, tv_tensors.Mask) else kept
        return pixels, goes_with_the_pixels(mask)

    def _read(self, number: int, places: Ints, video: EncodedClip) -> dict[int, Any]:
        masks, others, size = self._masks, self._others, video.frame_size()
        if masks.are_folders:
            paths = [others.frame_file(number, place) for place in places.tolist()]
            maps = [class_map.of_file(path, masks.palette) for path in paths]
        else:
            paths = [others.paths[number]] * len(places)
            maps = [*class_map.of_video(others.index(number), places, masks.palette)]
        for path, ids in zip(paths, maps, strict=True):
            if ids.shape != size:
                raise _size_error(path, ids.shape, video, "Give a mask its video's size")
            if masks.classes and ids.max() >= len(masks.classes):
                beyond = set(np.unique(ids[ids >= len(masks.classes)]).tolist()) - {masks.ignore}
                for value in sorted(beyond)[:1]:
                    classes = counted(len(masks.classes), "class")
                    cause = f"it has the id {value}, which is not among the {classes}"
                    remedy = "Pass it as `ignore`, or a `palette`."
                    raise AnnotationError(path, cause, remedy=remedy)
        return dict(zip(places.tolist(), maps, strict=True))
