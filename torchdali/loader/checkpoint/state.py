"""A loader's state as plain data, and back again. docs/reference/resume.md describes the format."""

from __future__ import annotations

import copy
import dataclasses
import pickle
import warnings
import zlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from torchdali.core.ranks import rank_and_count
from torchdali.datasets.fingerprint import description, fingerprint
from torchdali.datasets.streams import has_streams
from torchdali.loader.checkpoint import generators, samplers
from torchdali.loader.checkpoint.checkpointer import Checkpointer, first_of
from torchdali.loader.checkpoint.progress import Drawn, Position, Progress, Tally
from torchdali.loader.sampling import Seed, index_sampler

VERSION = 3
_AFRESH = "Make the loader as it was then, or leave the state out and start with a new epoch."
_OTHER_RANK = (
    "This is rank {rank}, and the loader state is that of rank {saved}. The epoch goes on at the "
    "right batch, but {loss}. Save a state on each rank to resume exactly."
)
_PERSISTED = (
    "This iterable dataset is read again by new workers, and the saved epoch had persistent ones "
    "from an earlier epoch. If its order depends on what it kept in those, such as a counter or a "
    "generator of its own, samples are repeated and lost. Give it state_dict and load_state_dict, "
    "or pass persistent_workers=False."
)


def _as_text(states: generators.States, kept: set[str]) -> dict[str, str]:
    """Of the global generators only those `kept` matter to the loader."""
    unused = set(generators.GLOBALS) - kept
    return generators.as_text({name: one for name, one in states.items() if name not in unused})


def _workers_as_text(states: tuple[Any, ...]) -> list[Any]:
    return [one and generators.as_text(one) for one in states]


def _workers_from_text(loader: DataLoader[Any], texts: Any) -> tuple[Any, ...]:
    """They are of use only to the same number of workers. Version 1 has none."""
    states = tuple(one and generators.from_text(one) for one in texts)
    return states if len(states) == loader.num_workers else ()


def _batch_size(loader: DataLoader[Any]) -> int | None:
    sizes = (getattr(one, "batch_size", None) for one in (loader, index_sampler(loader)))
    return next((int(size) for size in sizes if isinstance(size, Integral)), None)


def _is_foreign(loader: DataLoader[Any]) -> bool:
    return isinstance(loader.dataset, IterableDataset) and not has_streams(loader.dataset)


def _epoch_as_data(loader: DataLoader[Any], progress: Progress, kept: set[str]) -> dict[str, Any]:
    position = progress.position
    cursors = position.cursors
    if _is_foreign(loader):
        cursors = tuple(cursor and pickle.loads(cursor) for cursor in cursors)
    return {
        "epoch": progress.epoch,
        "stated": list(progress.stated),
        "seed": progress.seed,
        "seeded_early": progress.seeded_early,
        "workers": progress.workers,
        "generators": _as_text(progress.generators, kept),
        "batches": position.batches,
        "missing": list(position.missing),
        "check": progress.last_checksum,
        "drawn": progress.drawn and [progress.drawn.draws, progress.drawn.checksum],
        "tally": list(position.tally),
        "rounds": list(position.rounds),
        "cursors": copy.deepcopy(list(cursors)),
        "ended": list(position.ended),
        "worker_generators": _workers_as_text(position.generators),
        "held_generators": [_as_text(states, kept) for states in progress.held],
        "samplers": copy.deepcopy(progress.samplers),
    }


def _epoch_from_data(loader: DataLoader[Any], data: Mapping[str, Any]) -> Progress:
    cursors = data["cursors"]
    if _is_foreign(loader):
        cursors = [None if cursor is None else pickle.dumps(cursor) for cursor in cursors]
    position = Position(
        data["batches"],
        tuple(data["missing"]),
        Tally(*data["tally"]),
        tuple(data["rounds"]),
        tuple(cursors),
        tuple(data["ended"]),
        _workers_from_text(loader, data.get("worker_generators", ())),
    )
    return Progress(
        data["epoch"],
        data["stated"],
        data["seed"],
        data["seeded_early"],
        data["workers"],
        generators.from_text(data["generators"]),
        position,
        Drawn(*data["drawn"]) if data.get("drawn") else None,
        data["check"],
        list(map(generators.from_text, data.get("held_generators", ()))),
        dict(data.get("samplers", {})),
    )


def saved(
    loader: DataLoader[Any], checkpointer: Checkpointer, earlier: Progress | None = None
) -> dict[str, Any]:
    """The loader's state, or that of an `earlier` place in its epoch."""
    rank, ranks = rank_and_count()
    progress = checkpointer.resumed or earlier or checkpointer.progress()
    kept = set(checkpointer.shared)
    if loader.generator is None or loader.generator is torch.default_generator:
        kept.add("torch")
    now = generators.states_of(generators.generators_of(loader))
    if seed := checkpointer.resumed_seed or checkpointer.next_seed:
        now["next_seed"] = generators.state_of(seed.replay)
    return {
        "version": VERSION,
        "dataset": description(loader.dataset),
        "fingerprint": fingerprint(loader.dataset),
        "batch_size": _batch_size(loader),
        "rank": rank,
        "ranks": ranks,
        "initial_seed": str(_initial_seed(loader)),  # which may not fit 63 bits
        "origins": _origins(checkpointer),
        "epochs_begun": checkpointer.epochs_begun,
        "stated": checkpointer.stated_epochs(loader),
        "generators": _as_text(now, kept),
        "worker_generators": _workers_as_text(checkpointer.worker_states),
        "samplers": samplers.states_of(loader),
        "epoch": progress and _epoch_as_data(loader, progress, kept),
    }


def _initial_seed(loader: DataLoader[Any]) -> int:
    return (loader.generator or torch.default_generator).initial_seed()


def _origins(checkpointer: Checkpointer) -> dict[str, str]:
    return checkpointer.origins | {"torch": str(torch.initial_seed())}


@dataclasses.dataclass
class _State:
    """A loaded state, with its generators and its epoch unpacked."""

    version: int
    dataset: str
    fingerprint: str
    batch_size: int | None
    rank: int
    ranks: int
    initial_seed: str
    origins: dict[str, str]
    epochs_begun: int
    stated: list[int | None]
    generators: Any
    epoch: Any
    worker_generators: Any = ()
    samplers: Any = ()


def _parsed(loader: DataLoader[Any], data: Any) -> _State:
    if not isinstance(data, Mapping) or not isinstance(version := data.get("version"), int):
        raise ValueError(
            "This is not a state of torchdali's loader. Pass what loader.state_dict() returned."
        )
    if version > VERSION:
        raise ValueError(
            f"This loader state has version {version}, and this torchdali reads up to {VERSION}. "
            "Upgrade torchdali."
        )
    try:
        state = _State(**copy.deepcopy(dict(data)))
        state.generators = generators.from_text(state.generators)
        state.worker_generators = _workers_from_text(loader, state.worker_generators)
        state.samplers = dict(state.samplers)
        if state.epoch is not None:
            state.epoch = _epoch_from_data(loader, state.epoch)
    except (TypeError, ValueError, KeyError, AttributeError, zlib.error) as error:
        raise ValueError(
            f"The loader state is damaged ({error}). Use an earlier checkpoint."
        ) from None
    return state


def _refuse_another(loader: DataLoader[Any], state: _State) -> None:
    now = description(loader.dataset)
    if state.fingerprint != fingerprint(loader.dataset):
        other = f"not {now}" if now != state.dataset else "whose samples were not these"
        raise ValueError(
            f"The loader state is from another data set: {state.dataset}, {other}. {_AFRESH}"
        )
    pairs: list[tuple[str, Any, Any]] = [
        ("a batch size of {}", state.batch_size, _batch_size(loader))
    ]
    if state.epoch is not None:
        pairs.append(("a world size of {}", state.ranks, rank_and_count()[1]))
        if _is_foreign(loader) and len(state.epoch.position.rounds) != max(loader.num_workers, 1):
            what = "an iterable dataset split by num_workers={}"
            pairs.append((what, state.epoch.workers, loader.num_workers))
    for what, then, own in pairs:
        if then != own:
            raise ValueError(f"The loader state is from {what.format(then)}, not {own}. {_AFRESH}")


def load(
    loader: DataLoader[Any], checkpointer: Checkpointer, data: Any, closes_epoch: bool = False
) -> None:
    """`closes_epoch` takes an epoch under way for one that has ended."""
    state, rank = _parsed(loader, data), rank_and_count()[0]
    if closes_epoch:
        state.epoch = None
    _refuse_another(loader, state)
    progress: Progress | None = state.epoch
    checkpointer.is_own = state.rank == rank
    checkpointer.shared = set(generators.GLOBALS) & set(state.generators)
    if not checkpointer.is_own:
        _adapt_to_rank(loader, checkpointer, state, rank)
    if progress and _is_foreign(loader) and loader.persistent_workers and state.epochs_begun > 1:
        if any(progress.position.rounds) and not _has_cursors(progress):
            warnings.warn(_PERSISTED, stacklevel=3)
    stated = progress.stated if progress else state.stated
    wanted, then = first_of(checkpointer.stated_epochs(loader)), first_of(stated)
    # The script may have said already that it goes on at a later epoch.
    if checkpointer.epochs_begun or not wanted or (then is not None and wanted < then):
        checkpointer.restate_epochs(loader, stated)
    # A sampler that had no state when the saved epoch began has to stay as new, to repeat that.
    own = {n: one for n, one in state.samplers.items() if not progress or n in progress.samplers}
    checkpointer.resumed_samplers = own if checkpointer.restore_samplers(loader, own) else {}
    checkpointer.resumed, checkpointer.resumed_seed = progress, None
    checkpointer.tracker = checkpointer.next_seed = checkpointer.history = None
    checkpointer.resumed_generators, checkpointer.keeps_epoch = state.generators, False
    checkpointer.epochs_begun = state.epochs_begun
    checkpointer.worker_states = state.worker_generators if checkpointer.is_own else ()
    drawn = {"next_seed": torch.Generator(getattr(loader.generator, "device", "cpu"))}
    generators.restore(generators.generators_of(loader) | drawn, state.generators)
    if "next_seed" in state.generators:
        checkpointer.resumed_seed = Seed(drawn["next_seed"])


def _has_cursors(progress: Progress) -> bool:
    return any(cursor is not None for cursor in progress.position.cursors)


def _adapt_to_rank(
    loader: DataLoader[Any], checkpointer: Checkpointer, state: _State, rank: int
) -> None:
    """Another rank's generator or sampler's state is this one's too only if the two began alike.

    Otherwise all ranks would go on with the same samples.
    """
    seeds = loader.generator or torch.default_generator
    own = generators.generators_of(loader) | {"workers": seeds, "next_seed": seeds}
    unlike = {
        name for name, one in _origins(checkpointer).items() if state.origins.get(name, one) != one
    }
    losses = []
    if state.initial_seed != str(_initial_seed(loader)):
        unlike |= {name for name, generator in own.items() if generator is seeds}
        losses.append("with other augmentations")
    if "torch" in unlike:
        unlike |= set(generators.GLOBALS)
    state.generators = {name: one for name, one in state.generators.items() if name not in unlike}
    state.samplers = {name: one for name, one in state.samplers.items() if name not in unlike}
    if (progress := state.epoch) is None:
        return
    if unlike & set(progress.samplers):
        progress.samplers = {n: one for n, one in progress.samplers.items() if n not in unlike}
        losses.append("without its sampler's own state")
    if not checkpointer.ranks_share_order and (unlike := unlike & set(progress.generators)):
        progress.generators |= generators.states_of({name: own[name] for name in unlike})
        losses.append("in another order if that comes from this rank's own seed")
    if _has_cursors(progress):
        losses.append("reads its earlier samples again to get there")
    position, progress.held = progress.position, []
    progress.position = position._replace(
        cursors=(None,) * len(position.cursors), ended=(), generators=()
    )
    if losses:
        text = _OTHER_RANK.format(rank=rank, saved=state.rank, loss=" and ".join(losses))
        warnings.warn(text, stacklevel=4)
