"""Getting the frames of clips into device memory, from videos or from image files."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import DecodeError
from torchdali.cuda import images, process_pool
from torchdali.cuda.gpu import Gpu
from torchdali.cuda.images import Images
from torchdali.cuda.pyav_decoding import Decoded, Work, works_for
from torchdali.cuda.read_ahead import ReadAhead, Window
from torchdali.cuda.run_pool import RunPool
from torchdali.media.video.clip import BLACK, EncodedClip, check_sizes
from torchdali.media.video.index import Video, plan
from torchdali.pipeline.request import Request, decoding_of
from torchdali.pipeline.result import Result


@dataclass
class Loaded:
    """For each of some clips, its frames in device memory or its error."""

    clips: list[Images | DecodeError]
    buffers: list[Any] = field(default_factory=list)  # they must outlive the launch


_DecodedRun = tuple[Work, Decoded]
# By frame number: where it lies, and what has become of its run.
_Places = dict[int, tuple[int, Decoded]]
_NOWHERE = 0, Decoded(0, by_nvdec=True)  # so that a black frame never counts as PyAV's


def decoded_bytes(clip: EncodedClip) -> int:
    if clip.video is not None:
        return len(clip) * clip.video.format.nbytes
    with contextlib.suppress(DecodeError):  # the decoding reports it
        height, width = clip.frame_size()
        return len(clip.files or ()) * 3 * height * width
    return 0


def of_files(
    gpu: Gpu, clips: Sequence[EncodedClip], run: Callable[[Request, Result], None], result: Result
) -> Loaded:
    """`run` takes a request for images through the JPEG decoder. Each file goes through once."""
    paths = list(dict.fromkeys(path for clip in clips for path in clip.files or ()))
    decoded = Result(decoded=result.decoded, formats=result.formats, notes=result.notes)
    run(decoding_of(paths, paths), decoded)
    pixels: dict[str, Any] = {paths[slot]: error for slot, error in decoded.failures.items()}
    for piece in decoded.pieces:
        pixels.update(zip(map(paths.__getitem__, piece.slots), piece.pixels, strict=True))

    loaded = Loaded([], decoded.pieces)
    for clip in clips:
        files = clip.files or []
        try:
            for path in files:
                if isinstance(pixels[path], DecodeError):
                    raise pixels[path].detached()
            check_sizes(files, [tuple(pixels[path].shape[1:]) for path in files])
        except DecodeError as error:
            loaded.clips.append(error.detached())
            continue
        frames = images.of_tensors([pixels[path] for path in files])[clip.frames]
        loaded.clips.append(_with_black(gpu, frames, clip.frames, loaded))
    return loaded


def of_videos(
    gpu: Gpu, clips: Sequence[EncodedClip], pool: RunPool, ahead: ReadAhead, result: Result
) -> Loaded:
    """Clips of one video share its runs. Those with a lost frame have no part in them."""
    errors = [_video_in(clip).error_for(clip.frames) for clip in clips]
    members: defaultdict[Hashable, list[EncodedClip]] = defaultdict(list)
    for clip, error in zip(clips, errors, strict=True):
        if not error:
            members[_video_in(clip).identity].append(clip)
    decoded = _decode(gpu, list(members.values()), pool, ahead, result)
    loaded = Loaded([], decoded)
    by_video: defaultdict[Hashable, _Places] = defaultdict(lambda: {BLACK: _NOWHERE})
    for work, outcome in decoded:
        video = work.run.video
        addresses = itertools.count(work.address, video.format.nbytes)
        places = zip(addresses, itertools.repeat(outcome))
        by_video[video.identity].update(zip(work.run.frames.tolist(), places, strict=False))
        _note_problems(work, outcome, result.notes)
    for clip, error in zip(clips, errors, strict=True):
        shared = by_video[_video_in(clip).identity]
        loaded.clips.append(error or _gather(gpu, clip, shared, loaded, result))
    return loaded


def _video_in(clip: EncodedClip) -> Video:
    assert clip.video is not None
    return clip.video


def _decode(
    gpu: Gpu, groups: list[list[EncodedClip]], pool: RunPool, ahead: ReadAhead, result: Result
) -> list[_DecodedRun]:
    """The runs that hold the frames of these clips, which are in a group for each video."""
    ahead.start_batch()
    runs, continued = [], set()
    windows: list[tuple[Window, bool, Ints]] = []  # whether each is new, and its wanted frames
    for clips in groups:
        video, frames = _video_in(clips[0]), _frames_of(clips)
        if ahead.is_in_pass(clips[0]):
            if not ahead.suits(video):
                continued.add(video.identity)
            else:
                ends = _frames_of(clips[:1]), _frames_of(clips[-1:])
                for window, is_new in ahead.windows_for(video, frames, ends).items():
                    inside = (window.frames.start <= frames) & (frames < window.frames.stop)
                    windows.append((window, is_new, frames[inside]))
                    frames = frames[~inside]
        runs += plan(video, frames)

    def decoded_now(works: list[Work]) -> list[_DecodedRun]:
        outcomes = [future.result() for future in pool.submit(works)]
        result.packets += sum(one.packets for one in outcomes)
        return list(zip(works, outcomes, strict=True))

    decoded = decoded_now([_marked(work, continued) for work in works_for(gpu, runs)])
    for window, is_new, frames in windows:
        outcomes = ahead.outcomes_of(window)
        result.packets += is_new * sum(one.packets for one in outcomes)
        if any(one.error for one in outcomes):  # the damage may lie past this batch's frames
            decoded += decoded_now(works_for(gpu, plan(window.video, frames)))
        else:
            decoded += zip(window.works, outcomes, strict=True)
    return decoded


def _frames_of(clips: list[EncodedClip]) -> Ints:
    numbers = {number for clip in clips for number in clip.frames.tolist()} - {BLACK}
    return np.array(sorted(numbers), np.int64)


def _marked(work: Work, continued: set[Hashable]) -> Work:
    """Only the runs at either end of a batch's frames meet those of other batches."""
    run = work.run
    if continued and run.video.identity in continued:
        is_at_an_end = run.frames[0] == run.request[0] or run.frames[-1] == run.request[1]
        return work._replace(is_continued=bool(is_at_an_end))
    return work


def _note_problems(work: Work, outcome: Decoded, notes: dict[str, str]) -> None:
    if outcome.nvdec_problem and not outcome.error:
        note = f"NVDEC fails on {work.run.video.path} ({outcome.nvdec_problem})"
        notes.setdefault("nvdec", f"{note}, so PyAV decodes it. loader.stats() counts such clips.")
    if not outcome.by_nvdec:
        process_pool.note_problem("PyAV", notes)


def _gather(
    gpu: Gpu, clip: EncodedClip, places: _Places, loaded: Loaded, result: Result
) -> Images | DecodeError:
    numbers, form = clip.frames, _video_in(clip).format
    found = [places[number] for number in numbers.tolist()]
    for _, outcome in found:
        if outcome.error:
            return outcome.error
    addresses = np.array([address for address, _ in found], np.int64)
    of_nvdec = [outcome.by_nvdec for _, outcome in found]
    frames = images.of_video(form, addresses, by_nvdec := all(of_nvdec))
    if any(of_nvdec) and not by_nvdec:
        frames[of_nvdec] = images.of_video(form, addresses[of_nvdec], True)
    result.decoded["nvdec" if by_nvdec else "cpu"] += 1
    return _with_black(gpu, frames, numbers, loaded)


def _with_black(gpu: Gpu, frames: Images, numbers: Ints, loaded: Loaded) -> Images:
    """A black frame is one zero, which all its pixels read."""
    if BLACK in numbers.tolist():
        buffer, addresses = gpu.upload([np.zeros(1, np.uint8)])
        loaded.buffers.append(buffer)
        black = images.strided(addresses, (1, 1, 1), (0, 0, 0), True)
        frames["planes"][numbers == BLACK] = black["planes"]
    return frames
