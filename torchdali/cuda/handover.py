"""Gives a batch to the script so that any stream may read it, as any may read a batch of torch's.

Prefetchers such as timm's and Apex's take the batch to a stream of their own. They were written for
batches on the CPU, so they need not wait for the current stream, and they tell no allocator.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from torchdali.pipeline.result import Result


class Loan(NamedTuple):
    """A batch and its tensors on the GPU, which are kept until the script asks for the next.

    A prefetcher drops them as soon as it has queued its work, and they would be written again under
    that. By its next request it has made the current stream wait for its own.
    """

    kept: tuple[Any, ...] = ()
    collated: Any = None  # the event after any work that collating has queued on the current stream

    def wait(self) -> None:
        if self.collated is not None:
            self.collated.synchronize()


def hand_over(result: Result) -> None:
    """Keeps finished pixels from being written again while the current stream may read them."""
    for piece in result.pieces:
        if piece.pixels.is_cuda:
            piece.pixels.record_stream(torch.cuda.current_stream(piece.pixels.get_device()))
