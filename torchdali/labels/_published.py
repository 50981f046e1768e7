"""What the readers of published data sets share: finding their class lists."""

from __future__ import annotations

import os
from collections.abc import Sequence

from torchdali.core.errors import AnnotationError
from torchdali.labels._classes import ClassList, Label, as_label, class_names
from torchdali.labels._report import report
from torchdali.labels._table import Table


def beside(path: str, *names: str) -> str | None:
    """The first of those files that is in the folder of `path`."""
    others = (os.path.join(os.path.dirname(path), name) for name in names)
    return next((other for other in others if other != path and os.path.isfile(other)), None)


def own_classes(classes: ClassList, usual: str | None, *published: int) -> Sequence[Label] | None:
    """Those given, or else those of the data set's own file. `published` are its usual counts."""
    return class_names(usual if classes is None else classes, published)


def with_background(classes: Sequence[Label], background: Label | None) -> Sequence[Label]:
    """A new class comes last, so that the data set's own keep their ids."""
    name = as_label(background)
    return [*classes, name] if isinstance(name, str) and name not in classes else classes


def check_complete(source: str, classes: Sequence[Label], *published: int) -> None:
    """For classes that were found among one split's labels, and not in a list."""
    if classes and len(classes) not in published and not isinstance(classes, range):
        total = min((count for count in published if count > len(classes)), default=len(classes))
        what = f"classes are in {source}, so another split may give them other ids"
        report(what, classes, total, "Pass the data set's class list as `classes`.")


def checked(table: Table, classes: object, *published: int) -> Table:
    """`table`, after `check_complete` where it was made without a list of `classes`."""
    if classes is None:
        check_complete(table.source, table.classes, *published)
    return table


def files_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        cause = f"it cannot be listed ({error.strerror})"
        remedy = "Pass the folder that holds the data set's annotation files."
        raise AnnotationError(folder, cause, remedy=remedy) from error
