"""A `collate_fn` that decodes and augments on the GPU, for code that cannot use our loader."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image
from torch.utils.data import default_collate, get_worker_info

from torchdali.core.draws import epoch_key
from torchdali.core.ranks import rank_and_count
from torchdali.core.tree import leaves_of, map_leaves
from torchdali.cuda.executor import Executor
from torchdali.datasets.deferred import Deferred
from torchdali.loader import options
from torchdali.loader.bad_samples import BadSamples
from torchdali.loader.deferred.calls import Caller, DeferredCalls
from torchdali.loader.delivery import deliver
from torchdali.loader.fetch.job_builder import Collation, JobBuilder
from torchdali.loader.job import Job, Task
from torchdali.loader.sampling import Seed
from torchdali.loader.stats import Stats
from torchdali.media.video.clip import ENCODED
from torchdali.transforms.lowering.arguments import TARGETS
from torchdali.transforms.lowering.containers import every_op
from torchdali.transforms.lowering.lower import TO_TENSOR, lower, ops_of

_IMAGES = *ENCODED, Image.Image


class GpuCollate:
    """A `collate_fn` that decodes and augments on the GPU, for code that cannot use our loader.

    It applies `transform` to each `EncodedImage`, `EncodedClip` and PIL image in the samples. It
    works in the calling process and prepares no batch ahead, so its loader must have no workers.

    Args:
        transform: The transform for each image or clip. By default they become uint8 tensors.
        device: Where images and clips go, as for `DataLoader`.
        decoder: The decoder to use, as for `DataLoader`.
        on_error: `"raise"`, `"skip"` or `"replace"`, as for `DataLoader`.
        memory_format: The batches' memory format, as for `DataLoader`.
        move_all: Whether labels and all other tensors go to the device too.
        batch_transform: A function that gets each batch on the device, and gives the result.
        collate_fn: The function that joins the finished samples. The default is torch's.
        seed: The seed of the random augmentations. By default it is drawn from torch's generator at
            the first call.

    Raises:
        ValueError: If an option has a value that is not allowed, or a call gets no samples.
        RuntimeError: If it is called in a worker process.
        DecodeError: If a file is bad and `on_error` does not cover it, or if all of a batch's are.

    Example:
        >>> collate = td.GpuCollate(v2.RandomResizedCrop(32))
        >>> images, labels = collate([(td.EncodedImage("photo.jpg"), 0)] * 4)
        >>> images.shape
        torch.Size([4, 3, 32, 32])
    """

    def __init__(
        self,
        transform: Callable[[Any], Any] | None = None,
        *,
        device: options.Device = None,
        decoder: str = "auto",
        on_error: str = "raise",
        memory_format: torch.memory_format | None = None,
        move_all: bool = False,
        batch_transform: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        seed: int | None = None,
    ) -> None:
        options.check(device, decoder, on_error, memory_format)
        self._transform = transform
        self._device = device
        self._decoder = decoder
        self._settings: dict[str, Any] = {
            "decoder": decoder,
            "on_error": on_error,
            "memory_format": memory_format or torch.contiguous_format,
            "move_all": move_all,
            "batch_transform": batch_transform,
            "collate_fn": collate_fn or default_collate,
        }
        self._seed = seed
        self._position = 0
        self._stats = Stats()
        self._kept: tuple[Any, ...] = ()  # of the latest batch's `Loan`

    def __call__(self, samples: Sequence[Any]) -> Any:
        """Decode, transform and collate the samples of one batch."""
        if get_worker_info() is not None:
            raise RuntimeError(
                "GpuCollate was called in a worker process, which cannot use CUDA. Pass "
                "num_workers=0, or use torchdali.DataLoader, which splits the work."
            )
        self._kept = ()
        if not samples:
            raise ValueError("GpuCollate got no samples.")
        device = options.current_device(self._device, self._decoder)
        settings = options.Options(device, **self._settings).settled()
        if self._seed is None:
            self._seed = Seed(None).value
        key = epoch_key(self._seed, rank_and_count()[0], 0)
        task = Task(key, self._position, list(range(len(samples))))
        self._position += len(samples)

        chain = TO_TENSOR if self._transform is None else lower(self._transform)
        calls = DeferredCalls(task, settings.placement, Caller())
        builder = JobBuilder(calls, Collation(settings.collate_fn))

        def start(image: Any) -> Any:
            calls.count += 1
            return calls.start(image, chain)

        deferred, ops = Deferred(self._transform), list(every_op(ops_of(chain)))
        follows = any(op.moves for op in ops) and all(op.v2 for op in ops)
        with builder.fetching():
            for calls.row, sample in enumerate(samples):
                if follows and leaves_of(sample, TARGETS):
                    is_tuple = type(sample) is tuple and len(sample) > 1
                    builder.samples.append(deferred(*sample) if is_tuple else deferred(sample))
                else:
                    builder.samples.append(map_leaves(sample, _IMAGES, start))
        fetched = builder.finish()
        if isinstance(fetched, Job) and settings.gpu:
            executor = Executor(settings.gpu, settings.decoder, settings.memory_format)
            try:
                executor.run(fetched.requests, fetched.result)
            finally:
                executor.close()
        bad_samples = BadSamples(settings.on_error, self._stats)
        batches = deliver(fetched, settings, bad_samples, self._stats)
        bad_samples.check_end()
        self._stats.add_batch(batches[0].size)
        batches[0].loan.wait()
        self._kept = batches[0].loan.kept
        return batches[0].batch

    def stats(self) -> dict[str, Any]:
        """Report what has been collated so far.

        Returns:
            A dict like that of `DataLoader.stats`. A bad sample's index is its place in its batch.

        Example:
            >>> collate = td.GpuCollate()
            >>> images = collate([td.EncodedImage("photo.jpg")] * 4)
            >>> collate.stats()["samples"]
            4
        """
        return self._stats.as_dict()
