"""Published data sets with a file of per-frame labels for each video."""

from __future__ import annotations

import dataclasses
import os

from torchdali.labels import _text
from torchdali.labels._classes import ClassList
from torchdali.labels._per_frame import per_frame
from torchdali.labels._published import beside, checked
from torchdali.labels._report import one_of
from torchdali.labels._table import Table

_CHOLEC_RATE = 25
_CHOLEC_PHASES = (
    "Preparation CalotTriangleDissection ClippingCutting GallbladderDissection "
    "GallbladderPackaging CleaningCoagulation GallbladderRetraction"
).split()


def breakfast(folder: _text.Path, classes: ClassList = None, *, tolerance: int = 0) -> Table:
    """Labels from a `groundTruth` folder of Breakfast, 50 Salads or GTEA: a class name a frame.

    `classes` is by default the mapping.txt in or beside it. `tolerance` is as in `per_frame`.
    """
    source = os.fsdecode(folder)
    if classes is None:
        places = os.path.join(source, ""), os.path.abspath(source)
        classes = next(filter(None, (beside(one, "mapping.txt") for one in places)), None)
    table = per_frame(source, classes=classes, tolerance=tolerance)
    return checked(dataclasses.replace(table, is_split=True), classes, 48, 19, 11)


def cholec80(folder: _text.Path, label: str = "phase", *, between: str = "unlabelled") -> Table:
    """The "phase" of each frame, or the 7 columns of each "tool", from Cholec80's files.

    Tools are labelled once a second, and `between="hold"` keeps a row until the next. The table is
    in seconds, so that it also fits frames that were extracted at another rate.
    """
    classes = _CHOLEC_PHASES if one_of("label", label, ("phase", "tool")) == "phase" else None
    table = per_frame(folder, classes=classes, suffix=f"-{label}.txt", between=between)
    start, end = table.start / _CHOLEC_RATE, table.end / _CHOLEC_RATE
    return dataclasses.replace(
        table, start=start, end=end, unit="seconds", is_split=True, reaches_end=True
    )
