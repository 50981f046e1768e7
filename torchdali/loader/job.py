"""A batch between the dataset and the caller."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.utils.data._utils.pin_memory import pin_memory

from torchdali.core.outcome import Outcome
from torchdali.cuda.work import Group


class Task(NamedTuple):
    """All that decides a batch's draws. It travels to a worker in place of an index."""

    key: int  # the epoch's
    position: int  # of the first sample in the epoch
    indices: Any  # a sequence or an array


class Slot(int):
    """Stands in a sample for the image with this number."""

    __slots__ = ()


@dataclass
class Job:
    """A batch that held pending leaves."""

    task: Task
    samples: list[Any]  # with a Slot for each image
    owners: list[int]  # by slot, the sample that holds it
    groups: list[Group] = field(default_factory=list)  # what the GPU is still to do
    outcome: Outcome = field(default_factory=Outcome)  # what the CPU has done
    only_paths: bool = False  # it is from a dataset of files, and ran none of the user's code

    @property
    def size(self) -> int:
        return len(self.samples)


class Plain:
    """A batch that held none, collated already."""

    def __init__(self, batch: Any, size: int) -> None:
        self.batch = batch
        self.size = size

    def pin_memory(self) -> Plain:
        return Plain(pin_memory(self.batch), self.size)
