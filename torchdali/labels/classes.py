"""Converts the labels of an annotation file, which are names or numbers, into class ids."""

from __future__ import annotations

import operator
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchdali.core.draws import Ints
from torchdali.core.errors import AnnotationError
from torchdali.core.plurals import counted
from torchdali.core.reports import examples
from torchdali.labels.parsing import text_file
from torchdali.labels.parsing.class_file import read_classes

IGNORE = -100  # cross-entropy's `ignore_index`

Label = str | int
ClassList = Iterable[Label] | Mapping[str, int] | text_file.Path | None
# Makes the error for a row, from its position, a cause and a remedy.
Blame = Callable[[int, str, str], AnnotationError]

_WHOLE = re.compile(r"[-+]?\d+([.,]0*)?", re.ASCII)


class Numbering(NamedTuple):
    """The class id of each row, the classes in the order of their ids, and the background's id."""

    ids: Ints
    classes: Sequence[Label]
    background: int


def as_label(value: Any) -> Label | None:
    """A name, or a whole number however it is written. None for anything else."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, str):
        value = value.strip()
        if _WHOLE.fullmatch(value):
            return int(re.split("[.,]", value)[0])
        return value if value and not text_file.is_number(value) else None
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return None


def one_or_several(given: Any) -> list[Any]:
    """The values of an argument such as `ignore`, which may be one name or number or many."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def number_classes(
    labels: Sequence[Any], classes: ClassList, background: Any, ignore: Any, blame: Blame
) -> Numbering:
    """Numbers are their own ids and names are sorted, unless `classes` gives the order."""
    if not {str, int}.issuperset(map(type, labels)):
        labels = [_checked(value, row, blame) for row, value in enumerate(labels)]
    first_rows = dict(zip(reversed(labels), range(len(labels) - 1, -1, -1), strict=True))
    first_rows = dict(sorted(first_rows.items(), key=operator.itemgetter(1)))
    meanings = {value: _checked(value, row, blame) for value, row in first_rows.items()}
    names = class_names(classes)
    spelled = _speller(meanings.values(), names)
    meanings = {value: spelled(label) for value, label in meanings.items()}
    ignored = {IGNORE, *(spelled(as_label(one)) for one in one_or_several(ignore))}
    rows = {meanings[value]: row for value, row in reversed(first_rows.items())}
    rows = {label: row for label, row in rows.items() if label not in ignored}

    base = spelled(as_label(background))
    if names is None:
        names = _found_classes(rows, base, blame)
    id_of = _ids(rows, names, blame)
    if background is not None and base not in names and not _is_id(base, names):
        raise ValueError(
            f"background={background!r} is not among the classes ({examples(names)}). "
            "Give one of them, or list it in `classes`."
        )
    base_id = IGNORE if base is None else names.index(base) if base in names else int(base)
    ids = {value: id_of.get(label, IGNORE) for value, label in meanings.items()}
    return Numbering(np.fromiter(map(ids.get, labels), np.int64, len(labels)), names, base_id)


def _speller(found: Iterable[Label], listed: Sequence[Label] | None) -> Callable[[Any], Any]:
    """macOS spells an accented letter as two code points. Both ways are one class, as listed."""

    def key(label: Any) -> Any:
        return unicodedata.normalize("NFC", label) if isinstance(label, str) else label

    words = sorted(one for one in found if isinstance(one, str) and not one.isascii())
    usual = {key(one): one for one in (*words, *(listed or ()))}
    return lambda label: usual.get(key(label), label)


def _checked(value: Any, row: int, blame: Blame) -> Label:
    label = as_label(value)
    if label is None:
        cause = f"the label {value!r} is neither a class name nor a whole number"
        raise blame(row, cause, "Give each row one class.")
    return label


def _is_id(label: Any, names: Sequence[Label]) -> bool:
    return isinstance(label, int) and 0 <= label < len(names)


def _found_classes(rows: dict[Label, int], base: Label | None, blame: Blame) -> Sequence[Label]:
    numbers = [label for label in rows if isinstance(label, int)]
    words = [label for label in rows if isinstance(label, str)]
    if numbers and words:
        odd, usual = (words, numbers) if len(words) <= len(numbers) else (numbers, words)
        cause = f"the label {odd[-1]!r} stands among labels such as {usual[-1]!r}"
        remedy = "Use names or numbers throughout, or list every class in `classes`."
        raise blame(rows[odd[-1]], cause, remedy)
    if not numbers:
        if alike := spelled_alike(words):
            cause = f"classes differ only in letter case or a full stop ({examples(alike)})"
            remedy = "Spell each class in one way, or list them all in `classes`."
            raise blame(max(map(rows.__getitem__, alike)), cause, remedy)
        # The background comes first, so that its id does not depend on its being used.
        first = [base] if isinstance(base, str) else []
        return first + sorted(set(words) - {base})
    least, most = min(numbers), max(numbers)
    if least < 0 or most >= 2**31:
        odd_id = least if least < 0 else most
        remedy = f"Pass ignore={odd_id} if it means no label, or list the labels in `classes`."
        raise blame(rows[odd_id], f"{odd_id} cannot be a class id", remedy)
    return range(max(most, base if isinstance(base, int) else 0) + 1)


def spelled_alike(words: Sequence[str]) -> list[str]:
    """The words that differ from another only in letter case or a full stop."""
    spellings = Counter(map(text_file.folded, words))
    return sorted(word for word in words if spellings[text_file.folded(word)] > 1)


def _ids(rows: dict[Label, int], names: Sequence[Label], blame: Blame) -> dict[Label, int]:
    if isinstance(names, range):
        return {label: int(label) for label in rows}
    id_of = {name: number for number, name in enumerate(names)}
    # Numbers are ids into a list of names, but are names themselves where the list has numbers.
    if all(isinstance(name, str) for name in names):
        if all(isinstance(label, int) for label in rows):
            id_of = {number: number for number in range(len(names))}
    # Among ids, it is the stray word that is at fault.
    for label, row in sorted(rows.items(), key=lambda pair: (isinstance(pair[0], int), pair[1])):
        if label not in id_of:
            cause = f"the label {label!r} is not among the {counted(len(names), 'class')}"
            raise blame(row, cause, "Correct it, or add it to `classes`.")
    return id_of


def class_names(classes: ClassList, published: Sequence[int] = ()) -> Sequence[Label] | None:
    """The classes in the order of their ids. `published` is as in `read_classes`."""
    if classes is None:
        return None
    if isinstance(classes, (str, os.PathLike)):
        classes = read_classes(os.fsdecode(classes), published)
    if isinstance(classes, (set, frozenset)):
        raise TypeError("`classes` gives the order of the ids, and a set has none. Pass a list.")
    if isinstance(classes, Mapping):
        if set(classes.values()) != set(range(len(classes))):
            raise ValueError("A dict of `classes` maps names to the ids 0, 1, 2 and so on.")
        classes = sorted(classes, key=classes.__getitem__)
    given = list(classes)
    names = [name for name in map(as_label, given) if name is not None]
    if len(set(names)) < len(given):
        raise ValueError(f"`classes` must hold distinct names or whole numbers: {examples(given)}.")
    return names
