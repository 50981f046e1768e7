"""The settings that `DataLoader` and `GpuCollate` share, and the device that they come to."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import default_collate

from torchdali.core.errors import BuildError
from torchdali.cuda import decoders
from torchdali.cuda.gpu import Gpu, gpu_for, why_torch_has_none
from torchdali.io.ram_cache import RamCache, shared_cache
from torchdali.loader.deferred.placement import Placement, RandomSource

MAX_BAD_SHARE = 0.05
# The arguments that our loader adds to torch's.
DEFAULTS: dict[str, Any] = {
    "device": None,
    "decoder": "auto",
    "on_error": "raise",
    "max_bad_share": MAX_BAD_SHARE,
    "memory_format": None,
    "move_all": False,
    "batch_transform": None,
    "cache": None,
    "cache_bytes": None,
    "record": True,
}

Device = torch.device | str | int | None
_POLICIES = ("raise", "skip", "replace")
_ON_GPU = ("cuda", "nvjpeg", "nvdec")
_SLOW = "torchdali runs on the CPU, far more slowly."
_FORMATS = (None, torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


def check(
    device: Device, decoder: str, on_error: str, memory_format: torch.memory_format | None
) -> None:
    if device is not None and not isinstance(device, int):
        if torch.device(device).type not in ("cuda", "cpu"):
            raise ValueError(f'device={device!r} is not supported. Use "cuda", "cpu" or None.')
    decoders.check_name(decoder)
    if on_error not in _POLICIES:
        raise ValueError(f"on_error={on_error!r} is not known. Use one of {_POLICIES}.")
    if memory_format not in _FORMATS:
        raise ValueError(f"memory_format={memory_format} does not fit. Use one of {_FORMATS}.")


def cache_for(cache: str | None, cache_bytes: int | None) -> RamCache | None:
    if cache not in (None, "ram"):
        raise ValueError(f'cache={cache!r} is not known. Use "ram" or None.')
    if cache is None and cache_bytes is not None:
        raise ValueError('cache_bytes is the budget of cache="ram". Pass both, or neither.')
    return None if cache is None else shared_cache(cache_bytes)


def _own_gpu() -> int:
    """The current one, unless that is GPU 0 only because this rank has not chosen its own yet."""
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    text = os.environ.get("LOCAL_RANK", "")
    local_rank = int(text) if text.isdecimal() else 0
    if current == 0 < local_rank < torch.cuda.device_count():
        in_use = torch._C._cuda_hasPrimaryContext(0)  # type: ignore[attr-defined]
        return 0 if in_use else local_rank
    return current


def current_device(wanted: Device, decoder: str) -> torch.device:
    """The device that `wanted` means at this moment.

    A GPU that was asked for is ready afterwards. The default one is left for `Options.gpu` to
    start, so that a loader without images never touches CUDA.
    """
    if wanted is None:
        # Counting does not start the driver, after which no forked process could use it.
        has_gpu = torch.cuda.device_count() or torch.cuda.is_available()
        if has_gpu and decoder not in _ON_GPU:
            return torch.device("cuda", _own_gpu())
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    else:
        device = torch.device("cuda", wanted) if isinstance(wanted, int) else torch.device(wanted)
    if device.type == "cpu":
        if decoder in _ON_GPU:
            raise RuntimeError(f'decoder="{decoder}" needs a CUDA device. Use decoder="auto".')
        if wanted is None:
            _warn_of_cpu(why_torch_has_none())
        return device
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"device={wanted!r} is not available: torch finds no CUDA GPU. "
            "Leave `device` out to use the CPU in that case.\n"
            f"{why_torch_has_none() or '`torchdali doctor` says what is missing.'}"
        )
    if device.index is None:
        device = torch.device("cuda", _own_gpu())
    gpu_for(device)
    return device


def _warn_of_cpu(cause: object) -> None:
    if cause:
        warnings.warn(f"{_SLOW} {cause}", stacklevel=3)


def _started(device: torch.device) -> Gpu | None:
    """None, with a warning, if that GPU cannot be used."""
    if device.type == "cuda" and not torch.cuda.is_available():
        _warn_of_cpu(why_torch_has_none())
        return None
    try:
        return gpu_for(device)
    except BuildError as error:
        _warn_of_cpu(error)
        return None


@dataclass(frozen=True)
class Options:
    """A loader's settings as they are for one epoch, with the device chosen."""

    device: torch.device
    decoder: str
    on_error: str
    memory_format: torch.memory_format
    move_all: bool
    collate_fn: Callable[[Any], Any]
    batched: bool = True
    pin_memory: bool = False
    batch_transform: Callable[[Any], Any] | None = None
    cache: RamCache | None = None
    max_bad_share: float = 1.0
    record: bool = False
    random_source: RandomSource | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def moves(self) -> bool:
        """Whether all of a batch's tensors go to the GPU, and not only its pixels."""
        return self.on_gpu and (self.move_all or self.batch_transform is not None)

    @functools.cached_property
    def gpu(self) -> Gpu | None:
        """The native back end's GPU. Without one the CPU back end runs.

        The first look starts it. If that fails, `device` becomes the CPU.
        """
        if self.on_gpu and (gpu := _started(self.device)):
            return gpu
        object.__setattr__(self, "device", torch.device("cpu"))
        return None

    def settled(self) -> Options:
        """With the GPU started, or else for the CPU."""
        return self if self.gpu else replace(self)

    @functools.cached_property
    def placement(self) -> Placement:
        stacks = self.batched and self.collate_fn is default_collate
        return Placement(self.on_gpu, stacks, self.random_source)


def arguments_of(loader: Any) -> Any:
    """The object whose attributes are the loader's `DEFAULTS`. `patch` keeps them apart."""
    return vars(loader).get("torchdali_arguments", loader)


def options_of(loader: Any) -> Options:
    """Scripts change a loader's attributes between epochs, so each epoch reads them again."""
    ours = arguments_of(loader)
    check(ours.device, ours.decoder, ours.on_error, ours.memory_format)
    options = Options(
        device=current_device(ours.device, ours.decoder),
        decoder=ours.decoder,
        on_error=ours.on_error,
        memory_format=ours.memory_format or torch.contiguous_format,
        move_all=ours.move_all,
        collate_fn=loader.collate_fn,
        batched=loader.batch_sampler is not None,
        pin_memory=loader.pin_memory and torch.cuda.is_available(),
        batch_transform=ours.batch_transform,
        cache=cache_for(ours.cache, ours.cache_bytes),
        max_bad_share=ours.max_bad_share,
        record=ours.record,
    )
    return options.settled() if ours.move_all or ours.batch_transform else options
