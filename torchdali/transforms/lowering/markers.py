"""Markers are ops without rows, since the loader does their work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from PIL import Image

from torchdali.core.draws import Ints
from torchdali.pipeline.cpu.images import as_tensor
from torchdali.pipeline.form import Form
from torchdali.transforms.lowering.op import Lowering, Op


@dataclass(frozen=True)
class Marker(Op):
    """This is the base of the ops that a back end passes over."""

    nests = False

    def without_rows(self, image: Any) -> Any:
        """Its result for a single image or clip."""
        return image


@dataclass(frozen=True)
class Subsample(Marker):
    """It keeps some of a clip's frames, which the loader picks before it decodes them."""

    count: int

    def without_rows(self, image: Any) -> Any:
        if isinstance(image, Image.Image):
            return image
        return self.functional.uniform_temporal_subsample(image, self.count)

    def frames(self, length: int) -> Ints:
        return (
            self.without_rows(torch.arange(length, device="cpu").view(-1, 1, 1, 1))
            .flatten()
            .numpy()
        )

    def form_after(self, form: Form) -> Form:
        if not form.clip:
            raise TypeError(f"{self.name} takes clips")
        return form


@dataclass(frozen=True)
class Report(Marker):
    """It ends a chain whose parameters are to be given with the image."""

    length: int  # the links before it that it reports on


# By token, each `OnGpu` of this process. A worker sends the token, since a function may not pickle.
LIVE: WeakValueDictionary[int, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class OnBatch(Marker):
    """It stands for an `OnGpu`, whose function gets the whole batch."""

    token: int

    def call(self, batch: torch.Tensor) -> torch.Tensor:
        if (transform := self.source or LIVE.get(self.token)) is None:
            raise RuntimeError(
                f"{self.name} was made in a worker, so the main process cannot call it. "
                "Make it with the dataset, before the loader starts."
            )
        result = transform.function(batch)
        if not isinstance(result, torch.Tensor) or result.shape[:1] != batch.shape[:1]:
            shown = (
                list(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
            )
            raise TypeError(
                f"{self.name} gave {shown} for a batch of {len(batch)}. It has to give a tensor "
                "with a row for each sample. Use batch_transform for anything else."
            )
        return result

    def without_rows(self, image: Any) -> Any:
        return self.call(as_tensor(image)[None])[0]

    def form_after(self, form: Form) -> Form:
        return Form("tensor", form.dtype, form.channels, form.clip)


LOWERINGS: dict[str, Lowering] = {
    "UniformTemporalSubsample": lambda t, v2: Subsample(
        f"UniformTemporalSubsample({t.num_samples})", v2, t.num_samples
    ),
}
