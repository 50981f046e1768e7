"""A PyTorch data loader that decodes and augments on the GPU."""

import os as _os

from torchdali import datasets, labels, ops, transforms
from torchdali.core.errors import AnnotationError, BuildError, DecodeError
from torchdali.datasets._deferred import defer
from torchdali.loader.data_loader import DataLoader
from torchdali.loader.gpu_collate import GpuCollate
from torchdali.loader.ragged import PadCollate, list_collate
from torchdali.loader.wrapping import wrap
from torchdali.media.clip import EncodedClip
from torchdali.media.encoded import EncodedImage
from torchdali.media.mask import EncodedMask

__version__ = "0.1.0"
__all__ = [
    "AnnotationError",
    "BuildError",
    "DataLoader",
    "DecodeError",
    "EncodedClip",
    "EncodedImage",
    "EncodedMask",
    "GpuCollate",
    "PadCollate",
    "datasets",
    "defer",
    "labels",
    "list_collate",
    "ops",
    "transforms",
    "wrap",
]

# nvJPEG spreads a batch over many streams. With the driver's default of 8 hardware queues some
# share the model's queue, and wait behind whole training steps. The driver reads this when CUDA
# starts, so it has to be set here.
_os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
