"""The record at the end of each built library: what it is made of and for, and a checksum.

The loader ignores bytes after an ELF file's end. A cut library would kill the process that maps it,
so none is opened before its checksum has been read.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from pathlib import Path

from torchdali.io.atomic_write import atomic_write
from torchdali.native.driver import Version

_MARK = b"\ntorchdali 1\n"
_SUM_BYTES = 32


@dataclasses.dataclass(frozen=True)
class BuildStamp:
    """The sources and compilers that a library is made of, and the GPUs that it is for."""

    sources: str
    compiler: str
    cuda: Version | None
    architectures: tuple[int, ...]
    for_all: bool  # it also holds the newest architecture's PTX

    def runs_on(self, driver: Version | None) -> bool:
        return not (self.cuda and driver) or self.cuda[0] <= driver[0]

    def serves(self, architecture: int) -> bool:
        if not self.for_all:
            return architecture in self.architectures
        # Machine code runs on the later GPUs of its major version, and PTX on all later ones.
        kin = (one // 10 == architecture // 10 for one in self.architectures if one <= architecture)
        return any(kin) or architecture > max(self.architectures)

    @property
    def targets(self) -> str:
        if self.for_all:
            return f"sm_{self.architectures[0]} to sm_{self.architectures[-1]} and PTX"
        return ", ".join(f"sm_{one}" for one in self.architectures)


def write(library: Path, code: bytes, stamp: BuildStamp) -> None:
    body = code + _MARK + json.dumps(dataclasses.asdict(stamp)).encode()
    with atomic_write(library) as draft, open(draft, "wb") as file:
        file.write(body + hashlib.sha256(body).digest())
        file.flush()
        os.fsync(file.fileno())


def read(library: Path) -> BuildStamp | None:
    """None for a missing or damaged file."""
    try:
        data = library.read_bytes()
    except OSError:
        return None
    body, checksum = data[:-_SUM_BYTES], data[-_SUM_BYTES:]
    if _MARK not in body or hashlib.sha256(body).digest() != checksum:
        return None
    fields = json.loads(body.rpartition(_MARK)[2])
    for name in ("cuda", "architectures"):
        fields[name] = fields[name] and tuple(fields[name])
    return BuildStamp(**fields)
