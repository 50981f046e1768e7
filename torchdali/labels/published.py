"""Helpers that the readers of published data sets share, to find class lists and subsets."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from torchdali.core.errors import AnnotationError
from torchdali.core.reports import examples, report
from torchdali.labels.classes import ClassList, Label, as_label, class_names
from torchdali.labels.label_table import Table

_LIST_OR_NOTE = re.compile(r"(mapping|classes|readme|licen[cs]e)(\.txt)?", re.IGNORECASE)


def is_class_list_or_note(path: str, classes: ClassList) -> bool:
    """Such a file lies among those of the videos' labels, and is none of them."""
    if _LIST_OR_NOTE.fullmatch(os.path.basename(path)):
        return True
    return isinstance(classes, (str, os.PathLike)) and os.path.samefile(classes, path)


def sibling_file(path: str, *names: str) -> str | None:
    """Return the first of these files that exists in the folder of `path`."""
    others = (os.path.join(os.path.dirname(path), name) for name in names)
    return next((other for other in others if other != path and os.path.isfile(other)), None)


def own_classes(classes: ClassList, usual: str | None, *published: int) -> Sequence[Label] | None:
    """Return the given classes, or else those in the data set's `usual` file.

    `published` are the numbers of classes that the data set is known to have.
    """
    return class_names(usual if classes is None else classes, published)


def with_background(classes: Sequence[Label], background: Label | None) -> Sequence[Label]:
    """Add the background class at the end, so that the data set's classes keep their ids."""
    name = as_label(background)
    return [*classes, name] if isinstance(name, str) and name not in classes else classes


def check_complete(source: str, classes: Sequence[Label], *published: int) -> None:
    """Warn if the classes found in one split are not as many as the data set has."""
    if classes and len(classes) not in published and not isinstance(classes, range):
        total = min((count for count in published if count > len(classes)), default=len(classes))
        what = f"classes are in {source}, so another split may give them other ids"
        report(what, classes, total, "Pass the data set's class list as `classes`.")


def checked(table: Table, classes: object, *published: int) -> Table:
    """Return `table`, after `check_complete` if it was made without a list of `classes`."""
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


def choose_subset(source: str, subset: str | None, present: list[str]) -> str | None:
    """Return the subset in `present` that is meant, allowing short forms such as "val"."""
    if not isinstance(subset, str | None):
        raise ValueError(f'subset must be a name, such as "test", or None, not {subset!r}.')
    if subset is None or subset.lower() in present:
        return subset and subset.lower()
    found = [one for one in present if subset[2:] and one[:3] == subset[:3].lower()]
    if len(found) != 1 or not (found[0] in subset.lower() or subset.lower() in found[0]):
        cause = f"it has no subset {subset!r}, but {examples(present) or 'states none'}"
        raise AnnotationError(source, cause, remedy="Pass one of its subsets, or None for all.")
    return found[0]
