"""Beginning an epoch, or taking a saved one up again: its number, its seeds and its generators."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from torchdali.core.draws import epoch_key
from torchdali.core.ranks import rank_and_count
from torchdali.datasets.fingerprint import is_hugging_face
from torchdali.datasets.streams import Place, has_streams
from torchdali.loader.checkpoint import generators, samplers
from torchdali.loader.checkpoint.checkpointer import Checkpointer, first_of
from torchdali.loader.checkpoint.progress import Position, Progress, Tracker
from torchdali.loader.sampling import IndexBatches, Seed


class Epoch:
    """One pass over a loader: how it began, which is enough to repeat its order and its draws.

    Making one takes up the loader's loaded state, if it has one, and otherwise begins the next
    epoch. `seed` is the one that `iter()` has drawn, if any.
    """

    def __init__(
        self, loader: DataLoader[Any], checkpointer: Checkpointer, seed: Seed | None
    ) -> None:
        self.loader = loader
        self.checkpointer = checkpointer
        self.generators = generators.generators_of(loader)
        self.indices: IndexBatches | None = None  # a resumed epoch has to draw them again
        self.reset_dataset = False  # whether workers' copies of the dataset are out of date
        self._seed: Seed | None = None
        self._rank, self._ranks = rank_and_count()
        progress = self._resumable()
        self.resumes = progress is not None
        seed = checkpointer.resumed_seed or seed
        checkpointer.resumed_seed = checkpointer.next_seed = None
        self.start = progress or self._begin(seed)
        self.key = epoch_key(self.start.seed, self._rank, self.start.epoch)
        self.tracker = Tracker(self.start, loader.in_order)

    def _resumable(self) -> Progress | None:
        """The loaded epoch, unless the script has since set another."""
        checkpointer = self.checkpointer
        progress, checkpointer.resumed = checkpointer.resumed, None
        if progress is None:
            return None
        if checkpointer.keeps_epoch:
            checkpointer.restate_epochs(self.loader, progress.stated)
        wanted = first_of(checkpointer.stated_epochs(self.loader))
        if wanted in (progress.epoch, first_of(progress.stated)):
            return progress
        if wanted != progress.epoch + 1:
            warnings.warn(
                f"The loader state is from epoch {progress.epoch}, but the epoch has been set to "
                f"{wanted}, so that one starts from its beginning.",
                stacklevel=2,
            )
        return None

    def _begin(self, seed: Seed | None) -> Progress:
        loader, checkpointer = self.loader, self.checkpointer
        dataset: Any = loader.dataset
        if checkpointer.gave_cursors and is_hugging_face(dataset):
            # It would start every epoch from the state that it was given.
            dataset.load_state_dict(None)
            self.reset_dataset = True
        checkpointer.gave_cursors = False
        stated, before = checkpointer.stated_epochs(loader), generators.states_of(self.generators)
        of_samplers = samplers.states_of(loader)
        self.indices, early = IndexBatches(loader), seed is not None
        self._seed = seed = seed or Seed(loader.generator)
        number = first_of(checkpointer.stated_epochs(loader))
        number = checkpointer.epochs_begun if number is None else number
        checkpointer.epochs_begun += 1
        if loader.num_workers:
            self.indices = IndexBatches(loader)  # as torch does, whose sampler may draw again
        self.note_used(before)
        progress = Progress(number, stated, seed.value, early, loader.num_workers, before)
        progress.samplers = of_samplers
        if isinstance(loader.dataset, IterableDataset):
            count = max(loader.num_workers, 1)
            if has_streams(dataset):
                count = dataset.count_streams(self.place(number))
            if loader.num_workers:  # its order and its draws may come from the workers' seeds
                before["workers"] = generators.state_of(seed.replay)
            progress.position = Position(rounds=(0,) * count, cursors=(None,) * count)
        states, checkpointer.worker_states = checkpointer.worker_states, ()
        states = states if len(states) == loader.num_workers else (None,) * loader.num_workers
        progress.position = progress.position._replace(generators=states)
        return progress

    def place(self, number: int) -> Place:
        return Place(number, self._rank, self._ranks, self.loader.batch_size or 1)

    def note_used(self, before: generators.States) -> None:
        """Notes the global generators that have moved since then, so that states keep them."""
        shared = self.checkpointer.shared
        for name in generators.GLOBALS:
            if name not in shared and generators.state_of(self.generators[name]) != before[name]:
                shared.add(name)

    def global_states(self) -> generators.States:
        return {name: generators.state_of(self.generators[name]) for name in generators.GLOBALS}

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """The generators are as when the epoch began, and the global ones are put back after."""
        now = self.global_states()
        try:
            generators.restore(self.generators, self.start.generators)
            yield
        finally:
            generators.restore(self.generators, now)

    def indices_again(self) -> IndexBatches:
        """Repeats the calls with which the epoch began. It needs `rewound`."""
        self.checkpointer.restore_samplers(self.loader, self.start.samplers)
        indices = IndexBatches(self.loader)
        if not self.start.seeded_early:
            seed = Seed(self.loader.generator)
            self._seed = seed if seed.value == self.start.seed else self._seed
        return IndexBatches(self.loader) if self.start.workers else indices

    def worker_seeds(self) -> torch.Generator:
        """The generator from which torch is to seed workers that start now."""
        position, dataset = self.tracker.position, self.loader.dataset
        if self._seed and (position.generators or not position.batches):
            return self._seed.replay.clone_state()
        # Workers whose states are not known get new numbers, not those of the first batches again.
        seeds = torch.Generator(getattr(self.loader.generator, "device", "cpu"))
        seeds.manual_seed(epoch_key(self.key, 0, position.batches))
        if position.generators or (
            isinstance(dataset, IterableDataset) and not has_streams(dataset)
        ):
            generators.restore({"workers": seeds}, self.start.generators)
        return seeds
