"""The forms that a batch has between the sampler and the caller."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data._utils.pin_memory import pin_memory

from torchdali.core.draws import Ints, Keys
from torchdali.core.tree import map_leaves
from torchdali.loader.packing import Packing
from torchdali.pipeline.request import Request
from torchdali.pipeline.result import Result
from torchdali.recording.recorder import CallSite
from torchdali.recording.tensors import Arrangement
from torchdali.transforms.lowering.op import Op
from torchdali.transforms.lowering.walk import Given

# A worker sends less than this through its pipe. Fetching a file descriptor from it takes several
# round trips, and each waits for that worker's GIL.
MAX_PIPED_BYTES = 128 << 10
# How far within objects of the user's classes the images of a collated batch are looked for.
OBJECT_DEPTH = 2


class Task(NamedTuple):
    """A batch's indices, with all that decides its draws. It is what a worker is sent."""

    key: int  # the epoch's
    position: int  # of the first sample in the epoch
    indices: Any  # a sequence or an array
    number: int = 0  # of the batch in the epoch
    is_repeated: bool = False  # it is fetched again, without recording, after a file has failed
    image_places: frozenset[int] = frozenset()  # which its first fetch has found


class Mark(NamedTuple):
    """Which batch of its epoch a batch is, and where its stream stands after it."""

    number: int = 0  # the batch's, in its stream
    stream: int = 0
    cursor: Any = None  # the state of an iterable dataset
    ends: bool = False  # whether the stream is known to have no more
    worker: int = 0
    generators: Any = None  # that worker's global ones after the batch, if it has used any
    before: Any = None  # without workers, this process's before the batch, likewise


class Slot(int):
    """Stands in a sample for the image with this number."""

    __slots__ = ()


class Stacked:
    """Stands in a collated batch for the images with these slots, stacked."""

    def __init__(self, slots: Sequence[int]) -> None:
        self.slots = np.array(slots, np.int64)


class TapeValue(int):
    """Stands for the tensor with this number on the tape of a `collate_fn`."""

    kind: type | None = None  # its class, if it is no plain tensor


class Call(NamedTuple):
    """One of torch's ops on a tape, with a `TapeValue` in the place of each tensor of the tape."""

    op: tuple[str, str]  # the names of the op and of its overload
    arguments: Any
    options: dict[str, Any]
    results: tuple[int, ...]  # the numbers of the new tensors


@dataclass
class Collated:
    """A batch that is collated already, with stand-ins for the tensors that hold images."""

    batch: Any
    calls: list[Call]  # which make its `TapeValue`s
    fetched: int  # the number of samples, bad ones included
    size: int
    failed: frozenset[int]  # the slots of the bad samples that it has been made without

    def __len__(self) -> int:
        return self.size


class Arranged(NamedTuple):
    """Tensors that are made alike of one or more images each, as by `permute` or `stack`."""

    arrangement: Arrangement
    parts: Ints  # a line of slots for each tensor
    slots: Ints
    is_even: bool  # whether all parts have the same numbers of frames and channels
    tv_image: bool


class Recording(NamedTuple):
    """What became of the images that the user's code opened for a batch."""

    opened: int
    stayed_lazy: int
    slots: Ints  # the first of each whose rows are recorded
    turned_real: Counter[CallSite]
    decoded: Counter[str | None]  # by the CPU, as in a `Recorder`


class FileSamples(Sequence[Any]):
    """A folder dataset's samples, which are made only where the columns will not do."""

    def __init__(self, views: Any, count: int, targets: list[Any]) -> None:
        self.views = views  # the structure of the first image's slots
        self.view_count = count
        self.targets = targets

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: Any) -> Any:
        target, first = self.targets[row], row * self.view_count
        return map_leaves(self.views, Slot, lambda view: Slot(first + view)), target


class Rest(NamedTuple):
    """The ops from an `OnGpu` on, and the images that wait for them."""

    ops: tuple[Op, ...]
    slots: Ints
    keys: Keys
    given: Given
    layout: str | None = None  # that of clips, which are TCHW until then
    has_targets: bool = False


@dataclass
class Job:
    """A fetched batch with images: its samples, the work that is left, and what has been made."""

    task: Task
    samples: Sequence[Any]  # with a Slot for each image; of a collated batch, at most one to spare
    owners: Any  # by slot, the sample that holds it
    requests: list[Request] = field(default_factory=list)  # what the GPU is still to do
    result: Result = field(default_factory=Result)  # what the CPU has done
    only_paths: bool = False  # it is from a dataset of files, and ran none of the user's code
    rests: list[Rest] = field(default_factory=list)
    packing: Packing | None = None  # of the samples' boxes, masks and keypoints
    mark: Mark = field(default_factory=Mark)
    collated: Collated | None = None
    arranged: list[Arranged] = field(default_factory=list)
    classes: dict[int, type] = field(default_factory=dict)  # by slot, such as `tv_tensors.Mask`
    recording: Recording | None = None
    image_places: frozenset[int] = frozenset()  # the places in a sample that go to the device

    @property
    def size(self) -> int:
        return len(self.samples) if self.collated is None else self.collated.fetched

    @property
    def has_failed_since_collating(self) -> bool:
        """Whether it is collated, with an image that has failed since. That cannot be taken out."""
        return self.collated is not None and not self.result.failures.keys() <= self.collated.failed

    @property
    def has_failed_late(self) -> bool:
        """Whether a file that the user's code has opened without an error could not be decoded."""
        failures = self.result.failures
        return bool(
            failures and self.recording and np.isin([*failures], self.recording.slots).any()
        )

    def repeated_task(self) -> Task:
        """For fetching it again without recording, with the same tensors on the device."""
        return self.task._replace(is_repeated=True, image_places=self.image_places)


@dataclass
class Plain:
    """A fetched batch with no work for us, collated already as torch would."""

    batch: Any
    size: int
    mark: Mark = field(default_factory=Mark)
    recording: Recording | None = None

    def pin_memory(self) -> Plain:
        return Plain(pin_memory(self.batch), self.size, self.mark, self.recording)
