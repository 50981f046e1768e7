"""Adding our callback to a trainer that no entry point has given it.

That happens if torchdali is not installed, or is imported after the trainer is made. Lightning
keeps no list of trainers and tells a loader nothing, so only the call stack leads to that trainer.
A trainer that has the callback needs nothing in this file.
"""

from __future__ import annotations

import inspect
import sys
from typing import Any

from torchdali.lightning_callback import PACKAGES, TRAINERS, callback_of


def add_missing_callback() -> None:
    """Gives the callback to a trainer that is fitting without it."""
    if any(trainer.state.status == "running" for trainer in TRAINERS):
        return
    for package in filter(sys.modules.__contains__, PACKAGES):
        if (trainer := _calling_trainer(package)) and trainer not in TRAINERS:
            trainer.callbacks = [*trainer.callbacks, notes := callback_of(package)]
            notes.setup(trainer, None, "fit")
            if trainer.ckpt_path:
                notes.on_load_checkpoint(trainer, None, _missed_checkpoint(trainer))


def _calling_trainer(package: str) -> Any:
    frame = inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(f"{package}."):
            trainer = frame.f_locals.get("self")
            if isinstance(trainer, sys.modules[package].Trainer) and trainer.state.fn == "fit":
                return trainer
        frame = frame.f_back
    return None


def _missed_checkpoint(trainer: Any) -> dict[str, Any]:
    """What `on_load_checkpoint` would have been given. Lightning soon drops the whole of it."""
    loop = trainer.fit_loop
    if not getattr(loop, "is_resuming", False):
        return dict(trainer._checkpoint_connector._loaded_checkpoint)  # noqa: SLF001
    counts = {
        "epoch_progress": loop.epoch_progress.state_dict(),
        "epoch_loop.batch_progress": loop.epoch_loop.batch_progress.state_dict(),
        "state_dict": {"combined_loader": loop._combined_loader_states_to_load},  # noqa: SLF001
    }
    return {"loops": {"fit_loop": counts}}
