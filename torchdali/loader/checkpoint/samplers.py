"""The states of samplers that have `state_dict` and `load_state_dict`, as for torchdata."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import pickle
from collections.abc import Callable
from typing import Any

from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader

from torchdali.loader.checkpoint.generators import States, samplers_of
from torchdali.loader.sampling import IndexBatches


def _stateful(loader: DataLoader[Any]) -> dict[str, Any]:
    """Their names stay the same when a framework wraps them in a sampler of its own."""
    found = [
        one
        for one in samplers_of(loader)
        if hasattr(one, "state_dict") and hasattr(one, "load_state_dict")
    ]
    return {f"{type(one).__name__}:{number}": one for number, one in enumerate(found)}


def states_of(loader: DataLoader[Any]) -> States:
    states = {}
    for name, sampler in _stateful(loader).items():
        with contextlib.suppress(Exception):  # some have no state before their first pass
            states[name] = copy.deepcopy(sampler.state_dict())
    return states


def digest(state: Any) -> str:
    """Equal for equal states, also if they hold tensors or arrays."""

    def plain(leaf: Any) -> Any:
        if hasattr(leaf, "tolist"):
            return leaf.tolist()
        with contextlib.suppress(Exception):
            return leaf if isinstance(leaf, (int, float, str)) else pickle.dumps(leaf)
        return type(leaf)

    return hashlib.sha256(repr(tree_map(plain, state)).encode()).hexdigest()[:16]


def load(loader: DataLoader[Any], states: States) -> bool:
    """Gives each sampler its state unless it has it already, and says whether any got one."""
    found, now = _stateful(loader), states_of(loader)
    names = [name for name in found if name in states]
    names = [name for name in names if digest(states[name]) != digest(now.get(name))]
    for name in names:
        found[name].load_state_dict(copy.deepcopy(states[name]))
    return bool(names)


def restore(loader: DataLoader[Any], states: States, undo: Callable[[], None]) -> bool:
    """Makes the samplers begin their next pass as they would have when they had those states.

    Some, such as torchdata's `StatefulDistributedSampler`, begin each pass afresh, but after
    `load_state_dict` they finish the pass that the state is from. That would skip the start of a
    new epoch. They show in trial passes, of which the first differs and the later ones are alike.
    The trials have then used up that place, and the result is False.

    `undo` puts back the generators and the epochs, which are restored apart from these states.
    """

    def trial() -> str | None:
        undo()
        indices = IndexBatches(loader).draw(0)
        return None if indices is None else digest([indices, states_of(loader)])

    if not load(loader, states):
        return True
    try:
        first, second, third = trial(), trial(), trial()
    except Exception:  # it needs something that the script sets before an epoch
        first = second = third = None
    goes_on = second is None or first == second or second != third
    if goes_on:
        load(loader, states)
    undo()
    return goes_on
