"""Keeping a training loader in step with Lightning's loop, across a checkpoint.

The loop counts batches itself and never exhausts an iterator, so its counters decide where an
epoch ends. What it does with a checkpoint depends on where that was saved:

    within an epoch           It loads the state and goes on.
    at an epoch's last step   It loads the state and begins the next epoch, with no validation.
    after that step           It loads the state, and passes through the finished epoch once more.
    at the epoch's end        The same with `max_steps`. Otherwise it does not load the state.
"""

from __future__ import annotations

import inspect
import math
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torchdali.integrations import versions
from torchdali.integrations.lightning.missing_callback import add_missing_callback
from torchdali.lightning_callback import TRAINERS, Notes, Resume, is_at_batch_end
from torchdali.loader.checkpoint import state
from torchdali.loader.checkpoint.progress import History
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.iterator import LoaderIterator
from torchdali.loader.sampling import Seed, seeds_early
from torchdali.loader.tasks import OtherOrderError

_UNUSED = "The loader cannot go on where the checkpoint was saved, so it starts an epoch anew. {}"
_NOT_PLAIN = (
    "The checkpoint leaves out the sampler's state, which would keep it from loading with "
    "weights_only=True. Make that state of numbers, strings, lists, dicts and tensors."
)
_PLAIN = type(None), bool, int, float, str, bytes, torch.Tensor


class LightningHook:
    """Tells a loader when a trainer trains on it."""

    def driver_of(self, loader: DataLoader[Any]) -> _Driver | None:
        add_missing_callback()
        # A trainer that has finished can still save a checkpoint, until the loader is used again.
        history = loader.torchdali_runtime.checkpointer.history
        for trainer, notes in reversed(list(TRAINERS.items())):
            if trainer.training or (isinstance(history, _History) and history.trainer() is trainer):
                for number, one in enumerate(tree_leaves(trainer.train_dataloader)):
                    if one is loader:
                        return _Driver(loader, number, trainer, notes)
        return None


class _History(History):
    """The last positions of an iterator that a trainer takes its batches from."""

    def __init__(self, trainer: Any, first_step: int | None) -> None:
        super().__init__(first_step)
        self.trainer = weakref.ref(trainer)

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()  # a copy of the loader is no trainer's


@dataclass
class _Driver:
    """Answers one call of a training loader."""

    loader: DataLoader[Any]
    number: int  # among the training loaders
    trainer: Any
    notes: Notes

    def iterate(self) -> Iterator[Any]:
        loader, trainer, resume = self.loader, self.trainer, self.notes.resume
        checkpointer = loader.torchdali_runtime.checkpointer
        if not trainer.training:
            checkpointer.history = None
            return LoaderIterator(loader, loader.torchdali_runtime)
        if refusal := versions.refusal(self.notes.package.partition(".")[0]):
            return _raising(refusal)
        self.notes.trains_on_ours = True
        # `estimated_stepping_batches` has the loaders set up before the counts are restored.
        steps = resume.steps if resume else _batch_counts(trainer)["total"]["processed"]
        epoch = trainer.current_epoch
        begun = max(epoch, resume.epochs["current"]["completed"] if resume else 0)
        if resume:
            sets_up = not resume.has_ended_an_epoch and (self.number, epoch) not in resume.set_up
            is_first = sets_up and all(epoch != earlier for _, earlier in resume.set_up)
            resume.set_up.add((self.number, epoch))
            _load_states(trainer, resume, anew=is_first)
            if resume.loaded_into.get(self.number) is not checkpointer:
                resume = None
            elif sets_up and _is_over(trainer, resume):
                if _restarts(trainer, resume) and not is_at_batch_end(resume.batches):
                    return iter(())  # or the pass through the finished epoch takes a batch
                if trainer.reload_dataloaders_every_n_epochs == 1 and seeds_early(loader):
                    Seed(loader.generator)  # an uninterrupted run calls `iter()` twice here
        checkpointer.epochs_begun = checkpointer.epochs_begun or begun
        history = _History(trainer, None if _takes_iterator(trainer) else steps)
        restarting = resume if resume and _restarts(trainer, resume) else None
        return _Followed(loader, history, restarting, is_first=self.number == 0)

    def save(self) -> dict[str, Any]:
        """Never raises, and gives only what `weights_only` loads: the weights matter more."""
        try:
            checkpointer, earlier = self.loader.torchdali_runtime.checkpointer, None
            batches = _batch_counts(self.trainer)
            if (history := checkpointer.history) and history.first_step is not None:
                history.used = batches["total"]["processed"] - history.first_step
                earlier = history.progress() if history.used < history.given else None
            with torch.random.fork_rng(devices=[]):
                if is_at_batch_end(batches) and _validation_is_due(self.trainer, batches):
                    _draw_as_validation(self.trainer)
                data = state.saved(self.loader, checkpointer, earlier)
            if (epoch := data["epoch"]) and not _is_plain(epoch["cursors"]):
                epoch["cursors"] = [None] * len(epoch["cursors"])
            if not _is_plain([data["samplers"], epoch and epoch["samplers"]]):
                warnings.warn(_NOT_PLAIN, stacklevel=2)
                data |= {"samplers": {}, "epoch": epoch and epoch | {"samplers": {}}}
            return data
        except Exception as error:
            text = "The checkpoint has no loader state, so it resumes with other batches"
            warnings.warn(f"{text}: {error!r}", stacklevel=2)
            return {}

    def load(self, data: Mapping[str, Any]) -> None:
        if resume := self.notes.resume:
            _load_state(self.loader, self.number, data, self.trainer, resume)
        else:
            state.load(self.loader, self.loader.torchdali_runtime.checkpointer, data)


def _raising(error: Exception) -> Iterator[Any]:
    """At `next()`, since Lightning hides an error from `iter()` behind one of its own."""
    yield from ()
    raise error


def _batch_counts(trainer: Any) -> Mapping[str, Any]:
    """As a checkpoint would hold them now."""
    counts: Mapping[str, Any] = trainer.fit_loop.epoch_loop.state_dict()["batch_progress"]
    return counts


def _takes_iterator(trainer: Any) -> bool:
    """Whether `training_step` takes the iterator, and so any number of batches."""
    return "dataloader_iter" in inspect.signature(trainer.lightning_module.training_step).parameters


def _restarts(trainer: Any, resume: Resume) -> bool:
    """Whether the loop enters the saved epoch again."""
    return resume.is_within_an_epoch or trainer.max_steps != -1


def _is_over(trainer: Any, resume: Resume) -> bool:
    """Whether the loop will take no more batches of the saved epoch."""
    counts = resume.batches["current"]
    is_done = resume.batches["is_last_batch"] and counts["ready"] == counts["processed"]
    return is_done or not _restarts(trainer, resume)


def _validation_is_due(trainer: Any, batches: Mapping[str, Any]) -> bool:
    """Whether one follows this step. One that goes by the clock cannot be repeated anyway."""
    epochs, interval = trainer.check_val_every_n_epoch, trainer.val_check_batch
    if not trainer.enable_validation or not interval or (trainer.current_epoch + 1) % (epochs or 1):
        return False
    if batches["is_last_batch"] and (interval == math.inf or _takes_iterator(trainer)):
        return True
    return bool(batches["current" if epochs else "total"]["ready"] % interval == 0)


def _draw_as_validation(trainer: Any) -> None:
    """A resumed run leaves out a validation that is due, whose loaders would each draw a seed."""
    for one in tree_leaves(trainer.val_dataloaders):
        if isinstance(one, torch.utils.data.DataLoader) and one.generator is None:
            Seed(None)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain(list(value.items()))
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN


def _load_states(trainer: Any, resume: Resume, anew: bool) -> None:
    """Lightning does not always load them. All at once, since each restores the generators."""
    stateful = [
        (number, one)
        for number, one in enumerate(tree_leaves(trainer.train_dataloader))
        if hasattr(one, "state_dict") and hasattr(one, "load_state_dict")
    ]
    if len(stateful) != len(resume.states):
        return
    for (number, loader), data in zip(stateful, resume.states, strict=True):
        if isinstance(loader, DataLoader) and type(loader).state_dict is DataLoader.state_dict:
            own = loader.torchdali_runtime.checkpointer
            if anew or resume.loaded_into.get(number, own) is not own:
                _load_state(loader, number, data, trainer, resume)


def _load_state(
    loader: DataLoader[Any], number: int, data: Any, trainer: Any, resume: Resume
) -> None:
    """A state that does not fit is left out, since Lightning lets a run go on with other data."""
    checkpointer, is_over = loader.torchdali_runtime.checkpointer, _is_over(trainer, resume)
    try:
        state.load(loader, checkpointer, data, closes_epoch=is_over)
    except Exception as error:
        resume.loaded_into.pop(number, None)
        if not is_over:
            warnings.warn(_UNUSED.format(error), stacklevel=1)
    else:
        # A run that `max_steps` has stopped goes on within its epoch, under the next number.
        checkpointer.keeps_epoch = True
        resume.loaded_into[number] = checkpointer


class _Followed(Iterator[Any]):
    """A loader's iterator that notes its positions, and mends the loop's first step on resuming."""

    def __init__(
        self, loader: DataLoader[Any], history: _History, resume: Resume | None, is_first: bool
    ) -> None:
        self._batches = LoaderIterator(loader, loader.torchdali_runtime)
        self._checkpointer = loader.torchdali_runtime.checkpointer
        self._history = self._checkpointer.history = history
        self._is_first, self._resume = is_first, resume
        if resume:
            resume.generator = torch.get_rng_state()

    def __len__(self) -> int:
        return len(self._batches)

    def _is_resuming(self, resume: Resume) -> bool:
        trainer = self._history.trainer()
        if trainer is None or resume.has_ended_an_epoch or TRAINERS[trainer].resume is not resume:
            return False
        return bool(_batch_counts(trainer)["total"]["processed"] <= resume.steps)

    def __next__(self) -> Any:
        if (resume := self._resume) and not self._is_resuming(resume):
            resume = self._resume = None
        if resume and self._is_first:
            # A restarting loop may call `iter()` on a validation loader that it does not run.
            torch.set_rng_state(resume.generator)
        try:
            batch = next(self._batches)
        except OtherOrderError as error:
            warnings.warn(_UNUSED.format(error), stacklevel=2)
            batch = next(self._batches)
        if resume:
            resume.generator = torch.get_rng_state()
        self._history.note(self._checkpointer.tracker)
        self._checkpointer.history = self._history  # a hook may have looked into another iterator
        return batch
