"""Reads a COCO annotation file, and checks it before any sample is loaded."""

from __future__ import annotations

import contextlib
import io
import json
from collections.abc import Callable, Collection
from typing import Any

from torchdali.core.errors import AnnotationError
from torchdali.core.extras import needed
from torchdali.core.reports import report
from torchdali.labels.parsing.text_file import parse_json

_NUMBERS = frozenset({int, float})


def _is_id(value: Any) -> bool:
    return type(value) in (int, float, str)


def _is_number(value: Any) -> bool:
    """Not NaN, and small enough for an int64 or a float32 even as a sum."""
    return type(value) in _NUMBERS and abs(value) < 2**62


def _is_box(value: Any) -> bool:
    return type(value) is list and len(value) == 4 and all(map(_is_number, value))


def has_outline(value: Any) -> bool:
    return type(value) in (list, dict) and len(value) > 0


# A field of an entry, its check, and what passes it.
Rule = tuple[str, Callable[[Any], bool], str]
_ID: Rule = "id", _is_id, "a number or a string"
_RULES: dict[str, list[Rule]] = {
    "images": [_ID, ("file_name", lambda value: type(value) is str, "a string")],
    "annotations": [_ID, ("image_id", _is_id, "an image's id")],
    "categories": [_ID],
}
_RULES_OF_KEYS: dict[str, Rule] = {
    "boxes": ("bbox", _is_box, "the four numbers [x, y, width, height]"),
    "labels": ("category_id", _is_number, "a number"),
    "masks": ("segmentation", has_outline, "polygons or run lengths"),
}


def read_coco(path: str, target_keys: Collection[str]) -> Any:
    """A `pycocotools.coco.COCO` whose annotations all have what these keys are made of."""
    coco = needed("pycocotools.coco", "Reading COCO annotations", "coco").COCO()
    coco.dataset = _parse(path)
    _check_entries(path, coco.dataset, target_keys)
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    _check_ids(path, coco)
    return coco


def _parse(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = parse_json(path, file.read())
    except OSError as error:
        cause = f"the file cannot be read ({error.strerror})"
        raise AnnotationError(path, cause, remedy="Check the path.") from error
    if not isinstance(content, dict) or "images" not in content:
        remedy = "Pass a data set's annotations, such as instances_val2017.json."
        raise AnnotationError(path, 'it has no "images"', remedy=remedy)
    return content


def _check_entries(path: str, content: dict[str, Any], target_keys: Collection[str]) -> None:
    for section, rules in _RULES.items():
        entries = content.get(section, [])
        if type(entries) is not list or any(type(entry) is not dict for entry in entries):
            cause = f'"{section}" is not a list of objects'
            raise AnnotationError(path, cause, remedy="Export the file in COCO's format.")
        for rule in rules:
            _check_field(path, section, entries, rule)

    annotations = content.get("annotations", [])
    for key in sorted(set(target_keys) - {"image_id"}):
        rule = _RULES_OF_KEYS.get(key, (key, lambda value: value is not None, "a value"))
        _check_field(
            path, "annotations", annotations, rule, f', or leave "{key}" out of target_keys'
        )
    if "categories" in content:  # pycocotools then indexes by it
        _check_field(path, "annotations", annotations, ("category_id", _is_id, "a category's id"))


def _check_field(path: str, section: str, entries: list[Any], rule: Rule, other: str = "") -> None:
    field, passes, wanted = rule
    for number, entry in enumerate(entries):
        if not passes(entry.get(field)):
            found = (
                f'"{field}": {json.dumps(entry[field]):.60}' if field in entry else f'no "{field}"'
            )
            remedy = f'Give it {wanted} as "{field}"{other}.'
            raise AnnotationError(path, f"{section}[{number}] has {found}", remedy=remedy)


def _check_ids(path: str, coco: Any) -> None:
    if len({type(image_id) is str for image_id in coco.imgs}) > 1:
        cause = "some image ids are numbers and others are strings"
        raise AnnotationError(path, cause, remedy="Write them all in one way.")
    for image in coco.dataset["images"]:
        if (name := coco.imgs[image["id"]]["file_name"]) != image["file_name"]:
            cause = f"{image['file_name']} and {name} both have the id {image['id']!r}"
            raise AnnotationError(path, cause, remedy="Give each image an id of its own.")

    annotations = coco.dataset.get("annotations", [])
    report(
        f'annotations in {path} are left out, as "images" lacks their image_id',
        [repr(one["image_id"]) for one in annotations if one["image_id"] not in coco.imgs],
        len(annotations),
    )
    report(
        f"annotations in {path} have the id of a later one",
        [one["id"] for one in annotations if coco.anns[one["id"]] is not one],
        len(annotations),
        "Each image gets its own annotations here, but pycocotools' evaluation mixes them up.",
    )
