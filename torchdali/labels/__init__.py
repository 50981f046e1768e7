"""Readers of annotations. Each returns a table for the `labels=` of a video dataset."""

from torchdali.labels._file_list import file_list
from torchdali.labels._per_frame import per_frame
from torchdali.labels._segments import segments

__all__ = ["file_list", "per_frame", "segments"]
