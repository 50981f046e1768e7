"""A loader of Accelerate's with ours beneath it, as its `base_dataloader`.

Accelerate's iteration keeps the ranks' shuffles alike, places batches, and tells `accumulate` and
`gather_for_metrics` of the last batch. It runs as it is, with our batches for torch's.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torchdali.datasets.streams import Streams
from torchdali.integrations.arguments import TORCHS_SETTINGS, arguments_like
from torchdali.loader.checkpoint import state
from torchdali.loader.checkpoint.checkpointer import Checkpointer
from torchdali.loader.checkpoint.progress import History
from torchdali.loader.dataloader import DataLoader
from torchdali.loader.options import DEFAULTS

ACCELERATE = "accelerate.data_loader"
_SETTINGS = {*TORCHS_SETTINGS, *DEFAULTS} - {"device"}  # which is Accelerate's


def is_accelerates(loader: Any, *class_names: str) -> bool:
    """Whether it is of one of those classes. That does not import Accelerate."""
    module = sys.modules.get(ACCELERATE)
    return isinstance(loader, tuple(getattr(module, name, ()) for name in class_names))


def is_prepared(loader: Any) -> bool:
    return is_accelerates(loader, "DataLoaderShard", "DataLoaderDispatcher")


def base_of(loader: Any) -> Any:
    """The loader that makes the batches, which is that one itself unless it is Accelerate's."""
    return loader.base_dataloader if is_accelerates(loader, "DataLoaderAdapter") else loader


def dispatches(loader: Any) -> bool:
    """Whether process 0 loads for all."""
    return is_accelerates(loader, "DataLoaderDispatcher")


class BaseLoader(DataLoader[Any]):
    """Our loader beneath Accelerate's. It notes its positions, since that one is a batch ahead."""

    @property
    def state_dict(self) -> Any:
        raise AttributeError("state_dict")  # or Accelerate would call it for each batch

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        checkpointer, batches = self.torchdali_runtime.checkpointer, super().__iter__()
        history = checkpointer.history = History()
        for batch in batches:
            history.note(checkpointer.tracker)
            yield batch
            checkpointer.history = history  # the script may have looked into another iterator


class Prepared:
    """What we add to Accelerate's class: our count of epochs, and a state that resumes exactly."""

    base_dataloader: BaseLoader
    end_of_dataloader: bool
    is_wrapped = False  # `wrap` gives a loader whose settings can be changed, as ours can

    @property
    def _checkpointer(self) -> Checkpointer:
        return self.base_dataloader.torchdali_runtime.checkpointer

    @property
    def iteration(self) -> int:
        """Accelerate's number of the epoch. It is the loader's, so that a state restores it."""
        return self._checkpointer.set_epoch or 0

    @iteration.setter
    def iteration(self, epoch: int) -> None:
        self._checkpointer.set_epoch = epoch

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)  # type: ignore[misc]
        self.base_dataloader.set_epoch(epoch)

    def begin(self) -> None:
        super().begin()  # type: ignore[misc]
        if isinstance(self.base_dataloader.dataset, Streams):
            self.remainder = -1  # Accelerate has not padded these for `gather_for_metrics` to cut

    def __iter__(self) -> Iterator[Any]:
        checkpointer, epoch = self._checkpointer, self.iteration
        for batch in super().__iter__():  # type: ignore[misc]
            if history := checkpointer.history:
                if batch is None and not history.given:
                    self.end()  # type: ignore[attr-defined]
                    break  # older versions yield None if no batch is left, and then fail
                history.used = history.given - (not self.end_of_dataloader)
            yield batch
        checkpointer.set_epoch, checkpointer.history = epoch + 1, None

    def state_dict(self) -> dict[str, Any]:
        self._refuse_dispatch()
        history = self._checkpointer.history
        progress = history.progress() if history else None
        return state.saved(self.base_dataloader, self._checkpointer, progress)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._refuse_dispatch()
        self.base_dataloader.load_state_dict(state_dict)

    def _refuse_dispatch(self) -> None:
        if dispatches(self):
            raise RuntimeError(
                "This loader has no state, since Accelerate deals out the batches of process 0. "
                "Pass DataLoaderConfiguration(dispatch_batches=False) to the Accelerator."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        is_a_setting = self.is_wrapped and name in _SETTINGS
        object.__setattr__(self.base_dataloader if is_a_setting else self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find a class that `_extended` has made, so it gets Accelerate's."""
        return _blank, (type(self).__bases__[-1],), vars(self)


@functools.cache
def _extended(kind: type) -> type:
    return kind if issubclass(kind, Prepared) else type(kind.__name__, (Prepared, kind), {})


def _blank(kind: type) -> Any:
    return object.__new__(_extended(kind))


def over_ours(prepared: Any, options: dict[str, Any], epoch: int) -> Any:
    """A copy of that loader of Accelerate's, whose batches come from a new loader of ours."""
    kind, own, dataset = type(prepared), dict(vars(prepared)), prepared.dataset
    whole = dataset.dataset if is_accelerates(dataset, "IterableDatasetShard") else dataset
    # Our shards are split by rank already. One process needs no dispatcher, which has no state.
    if isinstance(whole, Streams) or (dispatches(prepared) and prepared.state.num_processes == 1):
        kind, dataset = sys.modules[ACCELERATE].DataLoaderShard, whole
        own.update(rng_types=None, synchronized_generator=None)
        own["device"] = prepared.state.device if dispatches(prepared) else prepared.device
    for name in ("iteration", "state_dict", "load_state_dict", "dl_state_dict"):
        own.pop(name, None)
    base = BaseLoader(dataset, **arguments_like(prepared.base_dataloader, options))
    base.torchdali_runtime.checkpointer.ranks_share_order = True
    vars(loader := _blank(kind)).update(own, base_dataloader=base)
    loader.iteration = epoch
    return loader


def wrap_prepared(prepared: Any, options: dict[str, Any]) -> Any:
    """What `wrap` gives for a loader that Accelerate has prepared."""
    loader = over_ours(prepared, options, prepared.iteration)
    # The mark keeps a second `prepare` from splitting it again.
    vars(loader).update(is_wrapped=True, _is_accelerate_prepared=True)
    if not options.get("move_all", True):
        loader.device = None
    if prepared.use_stateful_dataloader:
        # `save_state` and `load_state` call the loader that `prepare` gave.
        first = vars(loader).setdefault("first_prepared", prepared)
        first.state_dict, first.load_state_dict = loader.state_dict, loader.load_state_dict
        # torchdata's loader has started workers for its first state. They end with the iterator.
        vars(first.base_dataloader)["_iterator"] = None
    return loader
