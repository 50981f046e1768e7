"""The class that takes the place of torch's `DataLoader`."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch.utils import data

from torchdali.loader import options
from torchdali.loader.checkpoint import state
from torchdali.loader.checkpoint.checkpointer import Checkpointer, epoch_holders
from torchdali.loader.delivery import deliver_collated
from torchdali.loader.explain import explain
from torchdali.loader.hooks import HOOKS, Driver
from torchdali.loader.iterator import LoaderIterator, Runtime
from torchdali.loader.plan import make_plan

T_co = TypeVar("T_co", covariant=True)
_PIPES = data.IterDataPipe, data.MapDataPipe
_POSITIONAL = list(inspect.signature(data.DataLoader.__init__).parameters)[2:]


class DataLoader(data.DataLoader[T_co]):
    """A replacement for torch's `DataLoader` that decodes and augments on the GPU.

    It is a subclass of torch's, and torch's arguments, such as `batch_size`, `shuffle` and
    `num_workers`, mean the same here. Images and clips arrive on the GPU, and labels stay on the
    CPU. Without a GPU, everything runs on the CPU.

    Args:
        dataset: Any map-style or iterable dataset.
        *args: The positional arguments of torch's loader.
        device: Where images and clips go. By default that is the current CUDA device, or the CPU if
            there is none.
        decoder: `"auto"`, `"cpu"`, `"cuda"` or `"nvjpeg"` for images, or `"nvdec"` for clips. A
            named decoder that is not available is an error.
        on_error: What happens to a sample whose file is bad. `"raise"` raises the error, `"skip"`
            leaves the sample out, and `"replace"` repeats another of its batch.
        max_bad_share: The share of an epoch that `"skip"` and `"replace"` put up with, by default
            0.05. The epoch stops when more than this share and more than 10 samples are bad, or
            when all are.
        memory_format: `torch.channels_last` for batches of images in that format, or
            `torch.channels_last_3d` for batches of clips.
        move_all: Whether labels and all other tensors go to the device too.
        batch_transform: A function that gets each batch with all its tensors on the device, such as
            `v2.MixUp`. The loader yields its result.
        cache: `"ram"` keeps the files' bytes in memory that the ranks of a node share.
        cache_bytes: The most bytes that this cache takes. The default is an earlier loader's
            budget, or else a quarter of the free memory.
        record: Whether to record what the dataset's own code does to the images that it opens, so
            that the GPU can do that work.
        **kwargs: The keyword arguments of torch's loader.

    Raises:
        ValueError: If an option has a value that is not allowed.
        RuntimeError: On iterating, if the `device` or `decoder` that you named is not available.
        DecodeError: On iterating, if a file is bad and `on_error` does not cover it.

    Example:
        >>> transform = v2.Compose([v2.RandomResizedCrop(32), v2.ToImage()])
        >>> dataset = td.datasets.ImageFolder("train", transform)
        >>> loader = td.DataLoader(dataset, batch_size=4, shuffle=True)
        >>> images, labels = next(iter(loader))
        >>> images.shape
        torch.Size([4, 3, 32, 32])
    """

    def __init__(
        self,
        dataset: data.Dataset[T_co],
        *args: Any,
        device: options.Device = None,
        decoder: str = "auto",
        on_error: str = "raise",
        max_bad_share: float = options.MAX_BAD_SHARE,
        memory_format: torch.memory_format | None = None,
        move_all: bool = False,
        batch_transform: Callable[[Any], Any] | None = None,
        cache: str | None = None,
        cache_bytes: int | None = None,
        record: bool = True,
        **kwargs: Any,
    ) -> None:
        options.check(device, decoder, on_error, memory_format)
        if not 0 <= max_bad_share <= 1:
            raise ValueError(f"max_bad_share={max_bad_share} must be between 0 and 1.")
        if (shared := options.cache_for(cache, cache_bytes)) is not None:
            shared.start_generation()  # files may have been rewritten since an earlier loader
        self.framework_hooks = tuple(HOOKS)
        if {"sampler", "batch_sampler"} <= kwargs.keys():
            # Lightning repeats a call with both of these added, though it may have had positions.
            args, kwargs = (), dict(zip(_POSITIONAL, args, strict=False)) | kwargs
        super().__init__(dataset, *args, **kwargs)
        self.device = device
        self.decoder = decoder
        self.on_error = on_error
        self.max_bad_share = max_bad_share
        self.memory_format = memory_format
        self.move_all = move_all
        self.batch_transform = batch_transform
        self.cache = cache
        self.cache_bytes = cache_bytes
        self.record = record
        self.torchdali_runtime = Runtime(Checkpointer(self))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if isinstance(self.dataset, _PIPES):
            settings, stats = options.options_of(self), self.torchdali_runtime.stats
            return map(lambda one: deliver_collated(one, settings, stats), super().__iter__())  # noqa: C417
        return self._get_iterator()

    def _get_iterator(self) -> Any:
        """Make an iterator. This is torch's name, which subclasses call from their `__iter__`."""
        if isinstance(self.dataset, _PIPES):
            # torch shards and seeds these itself, and only if it sees them.
            return super()._get_iterator()
        driver = self._driver()
        return driver.iterate() if driver else LoaderIterator(self, self.torchdali_runtime)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch's number, on which the random augmentations depend.

        A sampler or one of our sharded datasets that has `set_epoch` gets the number too. Without
        this call the loader takes its sampler's `epoch`, or else counts the epochs itself. The
        number holds until the next call, so call it before every epoch or never.

        Args:
            epoch: The number of the next epoch.

        Example:
            >>> sampler = torch.utils.data.DistributedSampler(dataset, num_replicas=2, rank=0)
            >>> loader = td.DataLoader(dataset, batch_size=4, sampler=sampler)
            >>> loader.set_epoch(3)
            >>> sampler.epoch
            3
        """
        self.torchdali_runtime.checkpointer.set_epoch = operator.index(epoch)
        for holder in epoch_holders(self):
            if hasattr(holder, "set_epoch"):
                holder.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, for a checkpoint.

        It counts the batches that you have been given, and not those that are prepared ahead.

        Returns:
            A small dict of plain values, which `load_state_dict` takes.

        Example:
            >>> loader = td.DataLoader(dataset, batch_size=4, shuffle=True)
            >>> first = next(iter(loader))
            >>> torch.save({"loader": loader.state_dict()}, "checkpoint.pt")
        """
        driver = self._driver()
        return driver.save() if driver else state.saved(self, self.torchdali_runtime.checkpointer)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a saved position.

        It also restores the random generators that decide the order. By default that is torch's
        global one for the CPU.

        Args:
            state_dict: What `state_dict` has returned.

        Raises:
            ValueError: If the state is from another dataset or batch size, or from within an epoch
                on another number of ranks.

        Example:
            >>> loader = td.DataLoader(dataset, batch_size=4, shuffle=True)
            >>> first = next(iter(loader))
            >>> resumed = td.DataLoader(dataset, batch_size=4, shuffle=True)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> len(resumed), sum(1 for batch in resumed)
            (3, 2)
        """
        if driver := self._driver():
            driver.load(state_dict)
        else:
            state.load(self, self.torchdali_runtime.checkpointer, state_dict)
        if isinstance(self.dataset, _PIPES):
            warnings.warn("A DataPipe cannot be resumed, so it starts again.", stacklevel=2)

    def explain(self) -> str:
        """Describe which steps of the next epoch run on the GPU, and which on the CPU.

        Returns:
            Text to print, with a line for each step. After some batches it also says what has kept
            images from the GPU.

        Example:
            >>> print(td.DataLoader(dataset, batch_size=4).explain())
            source   ImageFolder, 12 files...
        """
        plan = make_plan(self, options.options_of(self).settled())
        return explain(plan, self.torchdali_runtime.stats)

    def stats(self) -> dict[str, Any]:
        """Report what has been loaded so far, and what limits the rate.

        Returns:
            A dict over all batches so far. `"limit"` is a sentence on what limits the rate, and
            `"seconds"` has the time of each stage. `"batches"` and `"samples"` are counts, and
            `"decoded"`, `"formats"` and `"augmented"` count by where the work was done.
            `"bad_samples"` lists the bad files. `"recorded"` and `"cache"` are there when those
            features are in use.

        Example:
            >>> loader = td.DataLoader(dataset, batch_size=4)
            >>> batches = list(loader)
            >>> loader.stats()["samples"], loader.stats()["bad_samples"]
            (12, [])
        """
        ours = options.arguments_of(self)
        cache = options.cache_for(ours.cache, ours.cache_bytes)
        return self.torchdali_runtime.stats.as_dict() | (
            {} if cache is None else {"cache": cache.stats()}
        )

    def _driver(self) -> Driver | None:
        return next(filter(None, (hook.driver_of(self) for hook in self.framework_hooks)), None)
