"""Private. The command line."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchdali.cli.check import FORMATS, check
from torchdali.cli.demo import demo
from torchdali.cli.preview import preview
from torchdali.cli.recipes import NAMES, UsageError
from torchdali.core.errors import AnnotationError, BuildError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="torchdali")
    commands = parser.add_subparsers(required=True)
    _add_demo(commands.add_parser("demo", help="load a folder, time it and picture one batch"))
    _add_preview(commands.add_parser("preview", help="picture augmented samples and their targets"))
    _add_check(commands.add_parser("check", help="find bad files, slow files and stray labels"))
    options = vars(parser.parse_args(arguments))
    try:
        return options.pop("run")(**options) or 0
    except (OSError, AnnotationError, BuildError, UsageError) as error:
        print(f"torchdali: {error}", file=sys.stderr)
        return 1


def _add_demo(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    command.set_defaults(run=demo)
    add("data", nargs="?", type=Path, help="a folder of class folders (default: generated images)")
    add("--output", "--out", type=Path, default=Path("torchdali-demo.png"))
    add("--seconds", type=float, default=4.0, help="time given to each loader")


def _add_preview(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    command.set_defaults(run=preview)
    add("data", type=Path, help="a folder of class folders of images or videos, or COCO's images")
    add("--out", "--output", dest="output", type=Path, help="the picture (default: preview.png)")
    add("--coco", type=Path, metavar="FILE", help="the images' annotations, in COCO's format")
    add(
        "--transform",
        dest="recipe",
        help=f"{', '.join(NAMES)}, module:attribute or file.py:attribute "
        "(default: train, or ssd with --coco)",
    )
    add("--count", type=_positive, default=12, help="samples (default: 12)")
    add("--seed", type=int, default=0, help="of the samples and their draws (default: 0)")
    add("--clip-len", type=_positive, default=8, help="frames of a clip (default: 8)")
    add("--stride", type=_positive, default=4, help="between a clip's frames (default: 4)")


def _add_check(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    command.set_defaults(run=check)
    add("data", help="a folder of images, of videos, or of folders of frames")
    add("--labels", metavar="FILE", help="the annotation file or folder")
    add(
        "--format",
        dest="reader",
        metavar="NAME",
        type=lambda name: name.lower().replace("-", "_"),
        choices=FORMATS,
        help=f"the reader of --labels: {', '.join(FORMATS)}",
    )
    add(
        "--option",
        dest="settings",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="an argument of that reader, such as subset=validation; may be repeated",
    )
    add("--frame-rate", type=float, help="of folders of frames, for labels in seconds")
    add("--quick", action="store_true", help="read headers and indexes, and decode no more")
    add("--json", dest="as_json", action="store_true", help="print every finding as JSON")


def _setting(text: str) -> tuple[str, Any]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, None if value == "None" else value


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
