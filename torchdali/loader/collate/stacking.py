"""The default collation of samples whose images are slots, and the placing of the batch."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torch_collate
from torchvision import tv_tensors
from torchvision.tv_tensors._torch_function_helpers import _must_return_subclass

from torchdali.core.draws import Ints
from torchdali.core.tree import fields_of, leaves_of, map_leaves, with_fields
from torchdali.loader.collate.factories import NewTensors
from torchdali.loader.collate.mixing import transformed
from torchdali.loader.collate.pinning import of_integers, pinned, stacked
from torchdali.loader.collate.tape import run_call
from torchdali.loader.job import OBJECT_DEPTH, Collated, FileSamples, Job, Slot, Stacked, TapeValue
from torchdali.loader.options import Options
from torchdali.loader.packing import Target, pinned_together, unpack
from torchdali.pipeline.result import Piece

_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}
_FEW_TENSORS = 16
_MIXED = (
    "some samples have an image where others have something else, so they cannot be stacked. "
    'Leave bad files to on_error="skip", or give a tensor of the same size as a stand-in.'
)


class Finished:
    """A job's finished images, which it finds by slot and collates with the rest of the samples."""

    def __init__(self, job: Job, options: Options) -> None:
        self._options = options
        self._pieces: list[Piece] = job.result.pieces
        self._rows: dict[int, tuple[torch.Tensor, ...]] = {}
        self._indices, self._owners = job.task.indices, job.owners
        self._classes = job.classes

    @functools.cached_property
    def _places(self) -> Ints:
        """By slot, the number of its piece and its row there."""
        places = np.zeros((2, len(self._owners)), np.int64)
        for number, piece in enumerate(self._pieces):
            places[0, piece.slots], places[1, piece.slots] = number, np.arange(len(piece.slots))
        return places

    def lone_image(self, slot: Slot) -> torch.Tensor:
        """As `image`, without splitting the whole piece for it."""
        number, row = self._places[:, slot].tolist()
        return self._in_class(self._pieces[number].pixels[row], self._pieces[number], slot)

    def image(self, slot: Slot) -> torch.Tensor:
        piece = self._pieces[number := self._places[0].item(slot)]
        if (rows := self._rows.get(number)) is None:
            rows = self._rows[number] = piece.pixels.unbind()
        return self._in_class(rows[self._places[1].item(slot)], piece, slot)

    def _in_class(self, pixels: torch.Tensor, piece: Piece, slot: Slot) -> torch.Tensor:
        kind = tv_tensors.Image if piece.tv_image else self._classes.get(slot)
        return pixels if kind is None else pixels.as_subclass(kind)

    def stack(self, column: Sequence[Any], *, collate_fn_map: Any = None) -> torch.Tensor:
        """Collates slots, tensors, or both where a dataset gives a stand-in for some images."""
        kinds = set(map(type, column))
        if Slot not in kinds:
            return stacked(column)
        if kinds == {Slot}:
            return self.stack_slots(np.array(column))
        if not all(issubclass(kind, (Slot, torch.Tensor)) for kind in kinds):
            raise TypeError(_MIXED)
        return self._stack_each(column)

    def stack_slots(self, slots: Ints) -> torch.Tensor:
        piece = self._pieces[self._places[0, slots[0]] if self._pieces[1:] else 0]
        if piece.slots.tobytes() == slots.tobytes():
            return self._formatted(piece.pixels)
        runs = self._runs(slots)
        if len({(run.shape[1:], run.dtype) for run in runs}) == 1:
            return self._formatted(torch.cat(runs))
        return self._stack_each(list(map(Slot, slots.tolist())))

    def _stack_each(self, column: Sequence[Any]) -> torch.Tensor:
        device = self._options.device
        images = [
            self.image(item) if isinstance(item, Slot) else item.to(device, non_blocking=True)
            for item in column
        ]
        for item, image in zip(column, images, strict=True):
            if image.shape != images[0].shape:
                raise RuntimeError(
                    f"images of different sizes cannot be stacked: {self._name(column[0])} gives "
                    f"{list(images[0].shape)} and {self._name(item)} gives {list(image.shape)}. "
                    "End the transform with a crop or Resize((height, width)), or pass a "
                    "collate_fn such as torchdali.list_collate or torchdali.PadCollate(). For "
                    "clips of different lengths, pass torchdali.PadFrames()."
                )
        return self._formatted(torch.stack([image.as_subclass(torch.Tensor) for image in images]))

    def _runs(self, slots: Ints) -> list[torch.Tensor]:
        """Those images, as the fewest slices of pieces."""
        pieces, rows = self._places[:, slots]
        starts = np.flatnonzero((np.diff(pieces) != 0) | (np.diff(rows) != 1)) + 1
        return [
            self._pieces[pieces[start]].pixels[int(rows[start]) : int(rows[end - 1]) + 1]
            for start, end in itertools.pairwise([0, *starts.tolist(), len(slots)])
        ]

    def _name(self, item: Any) -> str:
        known = isinstance(item, Slot)
        return f"sample {self._indices[self._owners[item]]}" if known else "one sample"

    def _formatted(self, tensor: torch.Tensor) -> torch.Tensor:
        wanted = self._options.memory_format
        return (
            tensor.contiguous(memory_format=wanted) if _RANKS.get(wanted) == tensor.ndim else tensor
        )

    def with_targets(self, job: Job) -> Sequence[Any]:
        """Its samples, with their boxes, masks and keypoints."""
        if job.packing is None:
            return job.samples
        tensors = unpack(self.lone_image(Slot(job.packing.slot)), job.packing)
        return [map_leaves(sample, Target, tensors.__getitem__) for sample in job.samples]

    def _collate_default(self, column: Sequence[Any], stack: Any) -> Any:
        return _collate_default(column, stack, self.stack)

    def _collate_columns(self, samples: FileSamples) -> Any:
        def stack(views: list[Slot], **_: Any) -> torch.Tensor:
            return self.stack_slots(np.arange(views[0], len(self._owners), samples.view_count))

        lone = isinstance(samples.views, Slot)
        images = stack([samples.views]) if lone else self._collate_default([samples.views], stack)
        if set(map(type, samples.targets)) != {int}:
            return self._placed([images, self._collate_default(samples.targets, self.stack)])
        gpu = self._options.gpu
        return self._placed([images, of_integers(samples.targets, gpu)], is_pinned=bool(gpu))

    def _placed(self, batch: Any, is_pinned: bool = False) -> Any:
        options = self._options
        return place(batch, options, not is_pinned and (options.on_gpu or options.pin_memory))

    def _filled_in(self, collated: Collated) -> Any:
        """The batch that a worker has collated, with its images."""
        values: dict[int, torch.Tensor] = {}

        def tensor_of(leaf: Slot | Stacked | TapeValue) -> torch.Tensor:
            if isinstance(leaf, Stacked):
                return self.stack_slots(leaf.slots)
            if isinstance(leaf, Slot):
                return self.image(leaf)
            return values[leaf] if leaf.kind is None else values[leaf].as_subclass(leaf.kind)

        def in_batch(leaf: Slot | Stacked | TapeValue) -> torch.Tensor:
            tensor = tensor_of(leaf)
            # Under `tv_tensors.set_return_type`, stacking keeps the class.
            if isinstance(leaf, Stacked) and _must_return_subclass():
                return tensor.as_subclass(type(self.lone_image(Slot(leaf.slots[0]))))
            return tensor

        for call in collated.calls:
            run_call(call, values, self._options.device, tensor_of)
        batch = map_leaves(collated.batch, (Slot, Stacked, TapeValue), in_batch, OBJECT_DEPTH)
        return batch if self._options.placement.stacks else format_images(batch, self._options)

    def collate(self, samples: Sequence[Any] | Collated) -> Any:
        """The batch as the caller gets it."""
        options = self._options
        if isinstance(samples, Collated):
            return self._placed(self._filled_in(samples))
        if options.placement.stacks and isinstance(samples, FileSamples):
            return self._collate_columns(samples)
        if options.placement.stacks:
            return self._placed(self._collate_default(samples, self.stack))
        samples = self._samples(samples)
        with NewTensors(functools.partial(self._batch_on_device, len(samples))):
            batch = options.collate_fn(samples if options.batched else samples[0])
        return self._placed(format_images(batch, options))

    def _batch_on_device(self, count: int, meta: torch.Tensor, fill: Any) -> torch.Tensor | None:
        """For a new tensor with room for all images, into which a `collate_fn` will copy them."""
        if meta.ndim > 3 and len(meta) >= count and self._options.on_gpu:
            for images in (piece.pixels for piece in self._pieces):
                if (images.dtype, images.shape[1:-2]) == (meta.dtype, meta.shape[1:-2]):
                    if all(map(operator.ge, meta.shape[-2:], images.shape[-2:])):
                        return images.new_full(meta.shape, fill)
        return None

    def _samples(self, samples: Sequence[Any]) -> list[Any]:
        """With their images."""
        taken: set[Slot] = set()

        def image(slot: Slot) -> torch.Tensor:
            # A replacement gets a copy, since `collate_fn` may work in place.
            found = self.image(slot).clone() if slot in taken else self.image(slot)
            taken.add(slot)
            return found

        return [map_leaves(sample, Slot, image) for sample in samples]


def collate_slots(samples: Sequence[Any]) -> Any:
    """The default collation before the images are made. Each column of those becomes `Stacked`."""

    def stack(column: Sequence[Any], *, collate_fn_map: Any) -> Any:
        kinds = set(map(type, column))
        if Slot not in kinds:
            return torch_collate.collate_tensor_fn(column)
        if kinds != {Slot}:
            raise TypeError(_MIXED)
        return Stacked(column)

    return _collate_default(samples, stack, stack)


def _collate_default(column: Sequence[Any], of_slots: Any, of_tensors: Any) -> Any:
    table: dict[Any, Any] = {**torch_collate.default_collate_fn_map, Slot: of_slots}
    table |= {torch.Tensor: of_tensors, int: _collate_numbers, float: _collate_numbers}
    return torch_collate.collate(column, collate_fn_map=_WithRecords(table))


def _collate_numbers(column: Sequence[Any], *, collate_fn_map: Any) -> torch.Tensor:
    if Slot in set(map(type, column)):
        raise TypeError(_MIXED)
    return torch_collate.default_collate(list(column))


def format_images(batch: Any, options: Options) -> Any:
    """Applies `memory_format` to what look like images in a batch that other code collated."""

    def formatted(tensor: torch.Tensor) -> torch.Tensor:
        images = tensor.ndim == _RANKS[wanted] and tensor.shape[1] in (1, 3)
        return tensor.contiguous(memory_format=wanted) if images else tensor

    wanted = options.memory_format
    return map_leaves(batch, torch.Tensor, formatted) if wanted in _RANKS else batch


class _WithRecords(dict[Any, Any]):
    """torch's table of collations, and dataclasses, which it lacks."""

    def __contains__(self, kind: object) -> bool:
        return super().__contains__(kind) or hasattr(kind, "__dataclass_fields__")

    def __missing__(self, kind: type) -> Any:
        return _collate_dataclasses


def _collate_dataclasses(samples: Sequence[Any], *, collate_fn_map: Any) -> Any:
    fields = {}
    for name in fields_of(samples[0]):
        column = [getattr(sample, name) for sample in samples]
        if any(value is not None for value in column):
            fields[name] = torch_collate.collate(column, collate_fn_map=collate_fn_map)
    return with_fields(samples[0], fields)


def place(batch: Any, options: Options, pin: bool) -> Any:
    """Pins or moves the tensors that are on the CPU, then applies `batch_transform`."""

    def settle(tensor: torch.Tensor) -> torch.Tensor:
        if (done := together.get(id(tensor))) is not None:
            return done
        if tensor.is_cpu and tensor.layout == torch.strided:
            tensor = pinned(tensor, options.gpu)
        return tensor.to(options.device, non_blocking=True) if options.moves else tensor

    if options.moves or pin:
        tensors = leaves_of(batch, torch.Tensor)
        device = options.device if options.moves else None
        together = pinned_together(tensors, device) if len(tensors) > _FEW_TENSORS else {}
        batch = map_leaves(batch, torch.Tensor, settle)
    return batch if options.batch_transform is None else transformed(batch, options.batch_transform)
