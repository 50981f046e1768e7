"""Readers of annotations. Each gives the `labels=` of a video dataset."""

from torchdali.labels._any_table import table
from torchdali.labels._companions import masks, paired
from torchdali.labels._file_list import file_list
from torchdali.labels._frame_lists import breakfast, cholec80
from torchdali.labels._keyframes import ava
from torchdali.labels._per_frame import per_frame
from torchdali.labels._segment_lists import activitynet, charades, epic_kitchens, thumos
from torchdali.labels._segments import segments
from torchdali.labels._video_lists import (
    hmdb51,
    jester,
    kinetics,
    mmaction,
    something_something,
    ucf101,
)

__all__ = [
    "activitynet",
    "ava",
    "breakfast",
    "charades",
    "cholec80",
    "epic_kitchens",
    "file_list",
    "hmdb51",
    "jester",
    "kinetics",
    "masks",
    "mmaction",
    "paired",
    "per_frame",
    "segments",
    "something_something",
    "table",
    "thumos",
    "ucf101",
]
