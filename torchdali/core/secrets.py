"""Keeps the user, the password and the query of a URL out of everything that torchdali shows."""

from __future__ import annotations

import os
import re
from typing import Any

# A password may hold slashes, as S3's do, so a colon starts one unless a port follows it.
# `Path` leaves a URL only one of its two slashes.
USER = re.compile(
    r"(?:(?<=://)|(?<=\w:/)(?!/))"
    r"((?:(?<=s3://)[^/:\n]*:|[^/:?\[\n]*:(?!\d+[/?]))[^@\n]*@)?([^/?\n]*@)?"
)
_BEFORE_URL = re.compile(r"""(::|[\s'"])(?=[a-zA-Z][\w+.-]*:/)""")
NEXT_IN_CHAIN = re.compile(r"(::(?=[a-zA-Z][\w+.-]*:/))")
# A query may hold anything, so it goes on to its last field, and then to a quote or the line's end.
# A `#` before it starts a sample's key.
_QUERY = re.compile(
    r"""(\w:/[^?#\n]*)(?:\?(?s:.{0,4000}&[\w.-]+=)?.*?(?=['"][,.:)\]]*(?:\s|$)|$))?""", re.MULTILINE
)


def shown(text: str) -> str:
    """A name or a message, without the secrets of any URL in it."""
    if ":/" not in text:
        return text
    text = "".join(USER.sub("", one, 1) for one in _BEFORE_URL.split(text))
    return "".join(_QUERY.sub(r"\1", one) for one in NEXT_IN_CHAIN.split(text))


def local_path(path: str | bytes | os.PathLike[Any]) -> str:
    """For what reads no URLs. One becomes a missing file, whose name may be shown in any part."""
    name = shown(text := os.fsdecode(path))
    return text if name == text or os.path.lexists(text) else name


def censor(error: BaseException | None) -> None:
    """Apply `shown` to another library's error and to those that led to it."""
    chain, seen = [error], set()
    for one in chain:
        if one is not None and id(one) not in seen:
            seen.add(id(one))
            chain += one.__cause__, one.__context__
            if any(type(part) is str and shown(part) != part for part in one.args):
                one.args = tuple(shown(part) if type(part) is str else part for part in one.args)
            if isinstance(one, OSError) and isinstance(one.filename, (str, bytes, os.PathLike)):
                if (name := shown(text := os.fsdecode(one.filename))) != text:
                    one.filename = name
