"""Deciding how an epoch runs. The iterator executes the plan, and `explain()` prints it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from torchdali.datasets import FrameFolder, VideoFolder
from torchdali.datasets.deferred import deferred_in
from torchdali.datasets.image.files import inner_datasets
from torchdali.datasets.streams import has_streams
from torchdali.datasets.video.clips import ClipDataset
from torchdali.loader.deferred.placement import ChainSummary
from torchdali.loader.fetch.files import FileFetcher, file_fetcher
from torchdali.loader.options import Options
from torchdali.pipeline.form import DECODED, DECODED_FRAME, Form
from torchdali.transforms.lowering.lower import (
    Chain,
    first_lowered,
    first_on_batch,
    for_clip,
    lower,
    lower_for_any_call,
)


class FrontEnd(Enum):
    """Where the description of a batch's work comes from."""

    FILES = auto()  # the dataset's paths and its lowered transform
    SHARD_ROWS = auto()  # the same, from the indexes of shards
    CLIPS = auto()  # one of our datasets of clips
    OWN_CODE = auto()  # the dataset's own code, which is recorded or defers its transforms


class Division(NamedTuple):
    """How a transform is divided: the CPU's steps, then the kernels', then those on the batch."""

    chain: Chain
    kernels_start: int
    kernels_end: int
    decodes_on_cpu: bool
    is_recorded: bool = False  # its own objects run on lazy images, in place of all that


@dataclass(frozen=True)
class Plan:
    """What runs where in one epoch."""

    dataset: Any
    batch_size: int | None
    options: Options  # the device, the back end and the decoder
    front_end: FrontEnd
    files: FileFetcher | None  # for FILES and SHARD_ROWS
    is_native: bool  # whether the back end does all the work on pixels, from the files on
    runs_users_code: bool  # whether fetching a batch does
    records: bool  # whether that code gets lazy images
    workers: int  # the processes to start, which may be none where `num_workers` allows some
    works_ahead: bool  # whether batches are begun before the caller asks for them
    sampler_window: int  # how many batches torch's loader would draw ahead for its workers
    follows_changes: bool  # whether a transform that is changed takes effect within the epoch

    @property
    def clips(self) -> ClipDataset | None:
        """The first dataset of clips, which stands for all."""
        return next(inner_datasets(self.dataset)) if self.front_end is FrontEnd.CLIPS else None

    @property
    def decoded_form(self) -> Form:
        if self.files:
            return self.files.form
        return DECODED_FRAME if self.front_end is FrontEnd.CLIPS else DECODED

    @functools.cached_property
    def divisions(self) -> list[Division]:
        """One for each transform that is known before the dataset runs."""
        datasets = list(inner_datasets(self.dataset))
        if self.files:
            chains = list(self.files.chains.values())
        elif self.front_end is FrontEnd.CLIPS:
            chains = [for_clip(lower(one.transform), one.layout)[0] for one in datasets]
        else:
            chains = [lower_for_any_call(own) for one in datasets for own in deferred_in(one)]
        distinct = {tuple(link.name for link in chain): chain for chain in chains}
        return list(map(self._divide, distinct.values()))

    @property
    def draws_as_torch(self) -> bool:
        """Whether the dataset's own code or its transform's objects make the draws."""
        summaries = [ChainSummary(one.chain) for one in self.divisions]
        return not summaries or any(map(self.options.placement.runs_objects, summaries))

    def _divide(self, chain: Chain) -> Division:
        options, end = self.options, first_on_batch(chain)
        if self.records and options.placement.runs_objects(ChainSummary(chain)):
            return Division(chain, 0, end, False, True)
        start = first_lowered(chain) if options.on_gpu else len(chain)
        if not start and self.front_end is not FrontEnd.OWN_CODE:
            if not options.placement.recipe(chain, 0, self.decoded_form):
                return Division(chain, len(chain), end, True)
        return Division(chain, start, end, start > 0)


def make_plan(loader: DataLoader[Any], options: Options) -> Plan:
    """Looks at the loader's dataset and its transforms as they are now."""
    dataset, inner = loader.dataset, list(inner_datasets(loader.dataset))
    if files := file_fetcher(dataset, options.placement):
        front_end = FrontEnd.SHARD_ROWS if has_streams(dataset) else FrontEnd.FILES
        is_native, makes_targets = files.is_native, files.transforms_targets
    elif all(isinstance(one, ClipDataset) for one in inner):
        front_end = FrontEnd.CLIPS
        is_native = all(_clips_are_native(one, options) for one in inner)
        makes_targets = any(one.needs_workers for one in inner)
    else:
        front_end, is_native, makes_targets = FrontEnd.OWN_CODE, False, True

    # The GPU is started once there are images, which only running the user's own code can show.
    has_images = front_end is not FrontEnd.OWN_CODE or any(map(deferred_in, inner))
    if has_images and options.on_gpu and options.gpu is None:
        return make_plan(loader, options.settled())

    runs_users_code = makes_targets or not is_native
    workers = loader.num_workers if runs_users_code or loader.worker_init_fn is not None else 0
    # In this process, an iterable dataset may go on in the next epoch where this one has stopped.
    may_go_on = isinstance(dataset, IterableDataset) and not has_streams(dataset) and not workers
    return Plan(
        dataset,
        loader.batch_size,
        options,
        front_end,
        files,
        is_native,
        runs_users_code,
        options.record and options.on_gpu and not is_native and front_end is not FrontEnd.CLIPS,
        workers,
        works_ahead=options.on_gpu and not may_go_on,
        sampler_window=loader.num_workers * (loader.prefetch_factor or 0),
        follows_changes=not loader.num_workers,  # torch's workers have copies
    )


def _clips_are_native(dataset: ClipDataset, options: Options) -> bool:
    if type(dataset) not in (VideoFolder, FrameFolder):
        return False
    chain, _ = for_clip(lower(dataset.transform), dataset.layout)
    has_kernels = options.placement.recipe(chain, 0, DECODED_FRAME) is not None
    return has_kernels and not ChainSummary(chain).needs_walk
