"""Combines a model's scores for clips into scores for whole videos, segments or frames."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from torchdali.core.arguments import one_of
from torchdali.datasets.video.clips import ClipDataset

Results = Iterable[tuple[torch.Tensor, Mapping[str, Any]]]


def average_scores(dataset: ClipDataset, results: Results, by: str = "video") -> torch.Tensor:
    """Average a model's scores for clips into scores for whole videos or segments.

    Args:
        dataset: The `VideoFolder` or `FrameFolder` of the clips, made with `info=True`.
        results: `(scores, info)` for each batch, in any order. The scores have shape `[B, ...]`.
        by: `"video"` gives a row for each of `dataset.paths`, and `"segment"` a row for each of the
            labels' `rows()`.

    Returns:
        The means, as a CPU tensor of at least float32. A row that had no clip is NaN.

    Raises:
        TypeError: If a batch has no `info`.
        ValueError: If there are no results, if they do not fit their clips or are from another
            dataset, or if `by` is `"segment"` and the clips are not cut from segments.

    Example:
        >>> clips = td.datasets.VideoFolder("videos", 4, sampling="uniform", info=True)
        >>> results = ((torch.rand(1, 10), info) for video, _, info in td.DataLoader(clips))
        >>> td.datasets.average_scores(clips, results).shape
        torch.Size([3, 10])
    """
    _check_kind(dataset)
    key = f"{one_of('by', by, ('video', 'segment'))}_index"
    if by == "segment" and not dataset.clip_spans.of_rows:
        raise ValueError(
            'by="segment" needs clips that are cut from segments: see within_segments.'
        )
    size = len(dataset.paths) if by == "video" else dataset.label_row_count
    sums, counts = None, torch.zeros(size, dtype=torch.int64, device="cpu")
    for scores, info in _checked(dataset, results, lambda scores, _: scores, 1):
        owners = torch.as_tensor(info[key]).cpu()
        sums = scores.new_zeros(size, *scores.shape[1:]) if sums is None else sums
        sums.index_add_(0, owners, scores)
        counts.index_add_(0, owners, torch.ones_like(owners))
    assert sums is not None
    return _means(sums, counts)


def stitch_scores(
    dataset: ClipDataset,
    results: Results,
    fill: str | None = "nearest",
    *,
    time_dim: int | None = None,
) -> list[torch.Tensor]:
    """Join a model's scores for the frames of clips into scores for every frame of each video.

    A frame gets the mean of its scores from all clips. Padding does not count.

    Args:
        dataset: The `VideoFolder` or `FrameFolder` of the clips, made with `info=True`.
        results: `(scores, info)` for each batch, in any order. The scores have shape `[B, T, ...]`.
        fill: What a frame that no clip showed gets. `"nearest"` gives it the scores of the nearest
            frame that has some, and None gives it NaN.
        time_dim: The dimension of the scores that has the frames, such as 2 for `[B, classes, T]`.
            It is also needed where the shape does not tell, because the dataset has `T` classes.

    Returns:
        A list with a CPU tensor of shape `[frames, ...]` for each of `dataset.paths`. That of a
        video without any clip is NaN.

    Raises:
        TypeError: If `dataset` is of another kind, or a batch has no `info`.
        ValueError: If there are no results, or if they do not fit their clips or are from another
            dataset.

    Example:
        >>> clips = td.datasets.VideoFolder("video.mp4", clip_len=8, stride=4, info=True)
        >>> results = ((torch.rand(1, 8, 5), info) for video, _, info in td.DataLoader(clips))
        >>> td.datasets.stitch_scores(clips, results)[0].shape
        torch.Size([70, 5])
    """
    _check_kind(dataset)
    one_of("fill", fill, ("nearest", None))
    sums: dict[int, torch.Tensor] = {}
    counts: dict[int, torch.Tensor] = {}
    frames_second = functools.partial(_frames_second, dataset, time_dim)
    for scores, info in _checked(dataset, results, frames_second, 2):
        columns = (torch.as_tensor(info[key]).cpu() for key in ("frame_index", "valid"))
        videos = torch.as_tensor(info["video_index"]).tolist()
        for video, own, frames, valid in zip(videos, scores, *columns, strict=True):
            if video not in sums:
                length = dataset.video_set.frame_counts.item(video)
                sums[video] = own.new_zeros(length, *own.shape[1:])
                counts[video] = frames.new_zeros(length)
            sums[video].index_add_(0, frames[valid], own[valid])
            counts[video].index_add_(0, frames[valid], torch.ones_like(frames[valid]))
    like, timelines = next(iter(sums.values())), []
    for video, length in enumerate(dataset.video_set.frame_counts.tolist()):
        if video not in sums:
            timelines.append(like.new_full((length, *like.shape[1:]), torch.nan))
            continue
        means = _means(sums.pop(video), counts[video])
        if fill:
            stamps = dataset.video_set.timestamps(video)
            shown = np.flatnonzero(counts[video].numpy())
            # A tie goes to the earlier frame, however the timestamps are rounded.
            borders = (stamps[shown[1:]] + stamps[shown[:-1]]) / 2 + 1e-9
            means = means[torch.from_numpy(shown[borders.searchsorted(stamps)])]
        timelines.append(means)
    return timelines


def _frames_second(
    dataset: ClipDataset, time_dim: int | None, scores: torch.Tensor, length: int
) -> torch.Tensor:
    if time_dim is not None:
        if not 0 < abs(time_dim) < scores.ndim:
            raise ValueError(
                f"time_dim={time_dim} is no dimension after the batch's, in scores of shape "
                f"{list(scores.shape)}."
            )
        return scores.movedim(time_dim, 1)
    shape = list(scores.shape)
    if shape[1:3] in ([length], [length, length]) and length == len(dataset.classes) > 1:
        raise ValueError(
            f"In scores of shape {shape}, dimension 1 may hold the clip's {length} frames or as "
            "many classes. Pass time_dim=1 if it holds the frames, or time_dim=2 for "
            "[B, classes, T]. Scores of whole clips, [B, classes], go to average_scores."
        )
    return scores


def _check_kind(dataset: Any) -> None:
    if not isinstance(dataset, ClipDataset):
        raise TypeError(
            f"Pass the VideoFolder or FrameFolder itself, not a {type(dataset).__name__}."
        )


def _checked(
    dataset: Any, results: Results, arrange: Callable[[Any, int], torch.Tensor], leading: int
) -> Iterator[tuple[torch.Tensor, Any]]:
    """With the scores on the CPU, in a type that is wide enough for sums."""
    scores = each = None
    for scores, info in results:
        if not isinstance(info, Mapping) or "frame_index" not in info:
            raise TypeError(
                "Give (scores, info) for each batch, with info=True and the default collation."
            )
        wanted = list(info["frame_index"].shape)
        scores = arrange(torch.as_tensor(scores), wanted[-1])
        if len(wanted) != 2 or list(scores.shape[:leading]) != wanted[:leading]:
            raise ValueError(
                f"The scores have shape {list(scores.shape)}, for clips whose frames have shape "
                f"{wanted}. Give scores of shape [{'B, T' if leading > 1 else 'B'}, ...] for each "
                f"batch{', or pass time_dim' if leading > 1 else ''}."
            )
        each = scores.shape[leading:] if each is None else each
        if scores.shape[leading:] != each:
            raise ValueError(
                f"The batch with {info['path'][0]} has scores of shape {list(scores.shape)}, which "
                "does not end as the earlier batches' do. Give all batches scores of one shape."
            )
        videos = torch.as_tensor(info["video_index"]).tolist()
        if any(
            dataset.paths[at : at + 1] != [one]
            for at, one in zip(videos, info["path"], strict=True)
        ):
            raise ValueError(f"The batch with {info['path'][0]} is from another dataset.")
        yield scores.detach().to("cpu", torch.promote_types(scores.dtype, torch.float32)), info
    if scores is None:
        raise ValueError("`results` has no batch. A generator can be gone through only once.")


def _means(sums: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    return sums.div_(counts.view(-1, *[1] * (sums.ndim - 1)))
