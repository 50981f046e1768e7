"""Where csrc is, the flags that it takes, and a digest of both."""

from __future__ import annotations

import hashlib
import platform
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# An installed package holds its sources, and a checkout has them beside it.
CSRC = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"
# Contraction is off because a fused multiply-add rounds differently from Pillow and torch.
FLAGS = (
    "-std=c++17",
    "-O3",
    "--fmad=false",
    "-Xcompiler=-fPIC,-fvisibility=hidden",
    "-Xcompiler=-ffp-contract=off",
)


def files() -> dict[str, bytes]:
    """By their paths below csrc. Hidden files are editors' and archivers' leavings."""
    found = (path for path in CSRC.rglob("[!.]*") if path.suffix in (".h", ".cpp", ".cu"))
    return {str(path.relative_to(CSRC)): path.read_bytes() for path in sorted(found)}


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def fingerprint() -> str:
    return digest_of(files(), FLAGS, platform.machine())
