"""The `torchdali` command, which parses the arguments and runs a subcommand's module."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchdali.cli.run import run
from torchdali.core.errors import AnnotationError, BuildError, UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="torchdali")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, summary in (
        ("run", _add_run, "run a Python script, with our loader in place of torch's"),
        ("doctor", _add_doctor, "try each part of the installation, and say how to mend it"),
        ("build", _add_build, "compile the kernels ahead of their first use"),
        ("demo", _add_demo, "load a folder, time it and picture one batch"),
        ("bench", _add_bench, "time your data under both loaders, and find the slowest stage"),
        ("preview", _add_preview, "picture augmented samples, or the labels of videos"),
        ("check", _add_check, "find bad files, slow files and stray labels"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, since `doctor` and `build` have to do without torch.
        if name in arguments[:1]:
            try:
                add_arguments(command)
            except (ImportError, OSError, RuntimeError) as error:
                return _fail(f"{name} cannot start: {error}\nFor the remedy, run: torchdali doctor")
    # What follows `run` is Python's to parse.
    if "run" in arguments[:1] and arguments[1:] and arguments[1] not in ("-h", "--help"):
        run(arguments[1:])
    options = vars(parser.parse_args(arguments))
    try:
        status = options.pop("run")(**options) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would fail to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
    except (OSError, AnnotationError, BuildError, UsageError) as error:
        return _fail(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _fail(problem: object) -> int:
    print(f"torchdali: {problem}", file=sys.stderr)
    return 1


def _add_run(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "arguments",
        nargs="+",
        metavar="ARGUMENT",
        help="as for python: train.py ... or -m module ...",
    )


def _add_doctor(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.doctor import doctor

    command.set_defaults(run=doctor)
    command.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _add_build(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.build import build

    add = command.add_argument
    command.set_defaults(run=build)
    add(
        "--arch",
        dest="architectures",
        metavar="ARCH",
        type=_architectures,
        action="append",
        default=[],
        help="such as 90, 8.6, sm_120, 80,90 or all (default: the GPUs here, or all if none is)",
    )
    add("--jobs", type=_positive, help="compilers at once (default: by cores and free memory)")


def _add_bench(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.bench import bench

    add = command.add_argument
    command.set_defaults(run=bench)
    add("data", type=Path, help="a folder of images or videos")
    add(
        "--transform",
        dest="recipe",
        default="train",
        help="a recipe of `preview`, module:attribute or file.py:attribute (default: train)",
    )
    add("--batch-size", type=_positive, help="default: 256 images or 16 clips; less with no GPU")
    add("--workers", type=_whole, help="of both loaders (default: the cores, up to 16)")
    add("--seconds", type=_seconds, default=10.0, help="time given to each loader (default: 10)")
    add("--clip-len", type=_positive, default=16, help="frames of a clip (default: 16)")
    add("--stride", type=_positive, default=4, help="between a clip's frames (default: 4)")
    add("--json", dest="as_json", action="store_true", help="print JSON")


def _add_demo(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.demo import demo

    add = command.add_argument
    command.set_defaults(run=demo)
    add("data", nargs="?", type=Path, help="a folder of class folders (default: generated images)")
    add("--output", "--out", type=Path, default=Path("torchdali-demo.png"))
    add("--seconds", type=_seconds, default=4.0, help="time given to each loader")


def _add_preview(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.preview import preview
    from torchdali.cli.recipes import NAMES

    add = command.add_argument
    command.set_defaults(run=preview)
    add(
        "data",
        type=Path,
        help="class folders of images or videos, COCO's images, or the videos of --labels",
    )
    add("--out", "--output", dest="output", type=Path, help="the picture (default: preview.png)")
    add("--coco", type=Path, metavar="FILE", help="the images' annotations, in COCO's format")
    add(
        "--transform",
        dest="recipe",
        help=f"{', '.join(NAMES)}, module:attribute or file.py:attribute "
        "(default: train, or ssd with --coco)",
    )
    add("--count", type=_positive, help="samples (default: 12), or videos with --labels (6)")
    add("--seed", type=int, default=0, help="of the samples and their draws (default: 0)")
    add("--clip-len", type=_positive, default=8, help="frames of a clip (default: 8)")
    add("--stride", type=_positive, default=4, help="between a clip's frames (default: 4)")
    _add_label_file(command)
    add("--predictions", metavar="FILE", help="a table to draw under --labels")
    add("--borders", type=_whole, default=2, help="shown of each video of --labels (default: 2)")


def _add_check(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.check import check

    add = command.add_argument
    command.set_defaults(run=check)
    add("data", help="a folder of images, of videos, or of folders of frames")
    _add_label_file(command)
    add("--quick", action="store_true", help="read headers and indexes, and decode no more")
    add("--json", dest="as_json", action="store_true", help="print every finding as JSON")


def _add_label_file(command: argparse.ArgumentParser) -> None:
    from torchdali.cli.label_files import FORMATS

    add = command.add_argument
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


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _architectures(text: str) -> list[int]:
    """Also as TORCH_CUDA_ARCH_LIST writes them. An empty list stands for all."""
    if text == "all":
        return []
    found = [
        re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)a?(?:\+PTX)?", word)
        for word in re.split(r"[,;\s]+", text.strip())
    ]
    if not all(found):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 90, 8.6, sm_120, 80,90 or all")
    return [int(one[1] + one[2]) for one in found if one]
