"""Private. The command line."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from torchdali.cli.demo import demo
from torchdali.core.errors import BuildError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="torchdali")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="load a folder, time it and picture one batch")
    command.add_argument(
        "data", nargs="?", type=Path, help="a folder of class folders (default: generated images)"
    )
    command.add_argument("--output", type=Path, default=Path("torchdali-demo.png"))
    command.add_argument("--seconds", type=float, default=4.0, help="time given to each loader")
    parsed = parser.parse_args(arguments)
    try:
        demo(parsed.data, parsed.output, parsed.seconds)
    except (OSError, BuildError) as error:
        print(f"torchdali: {error}", file=sys.stderr)
        return 1
    return 0
