"""What a loader remembers between calls, and the epochs that are set on it and its samplers."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from torchdali.datasets.fingerprint import is_hugging_face
from torchdali.datasets.streams import Streams
from torchdali.loader.checkpoint import generators, samplers
from torchdali.loader.checkpoint.progress import History, Progress, Tracker
from torchdali.loader.sampling import Seed, seeds_early


class Checkpointer:
    """The part of a loader that `state_dict` saves and `load_state_dict` sets."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.origins = generators.origins_of(generators.generators_of(loader))
        self.origins |= {n: samplers.digest(one) for n, one in samplers.states_of(loader).items()}
        self.set_epoch: int | None = None
        self.epochs_begun = 0
        self.tracker: Tracker | None = None  # of the iterator that was used last
        self.next_seed: Seed | None = None  # that `iter()` has drawn, until `next()`
        self.shared: set[str] = set()  # the global generators that sampler and dataset draw from
        self.worker_states: tuple[Any, ...] = ()  # as persistent workers have ended the last epoch
        self.gave_cursors = False  # whether an iterable dataset has been given a state of its own

        # From a loaded state, until an iterator takes it up:
        self.resumed: Progress | None = None
        self.resumed_seed: Seed | None = None
        self.resumed_generators: generators.States = {}  # as they were at the saving
        self.resumed_samplers: generators.States = {}  # likewise
        self.is_own = True  # whether this rank saved it

        # For a framework to set:
        self.history: History | None = None
        self.keeps_epoch = False  # the loaded epoch goes on even if another is set meanwhile
        self.ranks_share_order = False  # each takes its part of rank 0's

    def progress(self) -> Progress | None:
        """None between epochs."""
        return None if self.tracker is None or self.tracker.has_ended else self.tracker.progress()

    def new_iterator(self, loader: DataLoader[Any]) -> Seed | None:
        """Gives the epoch's seed, where `iter()` is the time to draw it."""
        is_loaded = self.resumed or self.resumed_seed
        seed = Seed(loader.generator) if seeds_early(loader) and not is_loaded else None
        self.tracker, self.next_seed = None, seed
        return seed

    def undoer(self, loader: DataLoader[Any]) -> Callable[[], None]:
        """A function that puts this object, the generators and the epochs back as they are now."""
        own, found = dict(vars(self)), generators.generators_of(loader)
        states, stated = generators.states_of(found), self.stated_epochs(loader)

        def undo() -> None:
            self.restate_epochs(loader, stated)
            generators.restore(found, states)
            vars(self).update(own)

        return undo

    def restore_samplers(self, loader: DataLoader[Any], states: generators.States) -> bool:
        """See `samplers.restore`."""
        return bool(states) and samplers.restore(loader, states, self.undoer(loader))

    def stated_epochs(self, loader: DataLoader[Any]) -> list[int | None]:
        epochs = [self.set_epoch, *map(_epoch_of, epoch_holders(loader))]
        return [int(epoch) if isinstance(epoch, Integral) else None for epoch in epochs]

    def restate_epochs(self, loader: DataLoader[Any], epochs: list[int | None]) -> None:
        self.set_epoch = epochs[0]
        for sampler, epoch in zip(epoch_holders(loader), epochs[1:], strict=False):
            if epoch is None and hasattr(sampler, "set_epoch"):  # it keeps that under another name
                epoch = epochs[0]
            if epoch is not None and _epoch_of(sampler) != epoch:
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(epoch)
                else:
                    sampler.epoch = epoch


def epoch_holders(loader: DataLoader[Any]) -> list[Any]:
    """What may have an epoch: the batch sampler, the sampler, and our streams or Hugging Face's."""
    inner = getattr(loader.batch_sampler, "sampler", None)
    dataset = loader.dataset
    is_theirs = isinstance(dataset, IterableDataset) and is_hugging_face(dataset)
    own = [dataset] if is_theirs or isinstance(dataset, Streams) else []
    return [loader.batch_sampler, loader.sampler if inner is None else inner, *own]


def first_of(epochs: list[int | None]) -> int | None:
    return next((epoch for epoch in epochs if epoch is not None), None)


def _epoch_of(holder: Any) -> Any:
    if is_hugging_face(holder):
        return holder.epoch or None  # it is 0 until one is set
    return holder.chosen_epoch if isinstance(holder, Streams) else getattr(holder, "epoch", None)
