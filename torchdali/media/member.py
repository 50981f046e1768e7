"""A file that lies within another, such as a member of a tar shard."""

from __future__ import annotations

from typing import NamedTuple


class Member(NamedTuple):
    path: str  # of the local file that holds it
    offset: int
    size: int

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            data = file.read(self.size)
        if len(data) < self.size:
            raise OSError(f"its shard ends after {len(data):,} of its {self.size:,} bytes")
        return data
