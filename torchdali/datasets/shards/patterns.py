"""Expanding the paths, URLs and patterns that a user names into a list of shards."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator

from torchdali.core.secrets import shown
from torchdali.datasets.shards import braces
from torchdali.io.urls import is_url

Shards = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_SHARDS = 1_000_000
# In fsspec's chains, `::` follows a file system that reads through the next one.
_LINK = r"(zip|tar|libarchive|dir|dask|reference|\w*cached?)"
_CHAIN_LINK = re.compile(rf"{_LINK}(://.*)?", re.DOTALL)
_NEXT_URL = re.compile(rf"({_LINK}::)*[a-zA-Z][\w+.-]*://")
# What matches before the last alternative is an address or a password, whose `::` separate nothing.
_SEPARATOR = re.compile(r"://(?:[^/:]*:(?!\d+/)(?:(?!://)[^@])*@)?(?:\[[^\]]*\])?|(::)")
_DISK_CACHE = re.compile(r"(?:^|::)(filecache|simplecache|blockcache|cached)(?=::|://)")


def patterns_of(shards: Shards) -> list[str]:
    """With lists, variables and braces expanded, as the webdataset library does."""
    if isinstance(shards, (str, bytes, os.PathLike)):
        given, is_list = [shards], False
    else:
        given, is_list = list(shards), True
    if not given:
        raise ValueError("The list of shards is empty. Pass at least one path or URL.")
    patterns: list[str] = []
    for text in (one for whole in map(os.fsdecode, given) for one in _listed(whole)):
        if text.startswith("pipe:"):
            raise ValueError(
                "A `pipe:` shard is a shell command, and torchdali runs none. Pass the URL itself, "
                'such as "s3://bucket/train-{000..099}.tar", and any settings as storage_options.'
            )
        if is_url(text) and (cache := _DISK_CACHE.search(text)):
            raise ValueError(
                f"{shown(text)} goes through fsspec's {cache[1]}, which can give wrong bytes when "
                "workers share a shard or a connection drops.\nLeave that out of the URL. Pass "
                'cache="ram" to the loader, or copy the shards to a disk.'
            )
        room = MAX_SHARDS - len(patterns)
        try:
            patterns += [text] if os.path.isfile(text) else _expanded(text, room, is_list)
        except braces.TooMany:
            raise ValueError(
                f"{shown(text)[:200]} names more than the limit of {MAX_SHARDS:,} shards, or has "
                "braces nested over 20 deep."
            ) from None
    return patterns


def _expanded(text: str, most: int, is_listed: bool) -> list[str]:
    """Signed URLs come in a list, and a `{a,b}` in their query is a part of the signature."""
    if not (is_listed and is_url(text)):
        return braces.expanded(text, most)
    path, mark, query = text.partition("?")
    without_commas = path + mark + query.replace(",", "\0")
    return [one.replace("\0", ",") for one in braces.expanded(without_commas, most)]


def _listed(text: str) -> Iterator[str]:
    """The patterns of `a::b`, each with any `${NAME}` replaced by the variable `WDS_NAME`."""
    if os.path.isfile(text) or text.startswith("pipe:"):
        yield text
        return
    text = re.sub(r"\$\{(\w+)\}", _variable, _as_typed(text))
    start = link = 0
    for found in _SEPARATOR.finditer(text):
        before, after = text[link : found.start()], text[found.end() :]
        is_in_query = is_url(before) and "?" in before and not _NEXT_URL.match(after)
        if found[1] and not is_in_query:
            link = found.end()
            if not _CHAIN_LINK.fullmatch(before):
                yield _without_file_scheme(_as_typed(text[start : found.start()]))
                start = link
    yield _without_file_scheme(_as_typed(text[start:]))


def _as_typed(text: str) -> str:
    """A URL that has been through `Path`, or has white space round it, is still a URL."""
    if os.path.exists(text):
        return text
    url = re.sub(r"(^|::)([a-zA-Z][\w+.-]+):/(?!/)", r"\1\2://", text.strip())
    return url if is_url(url) and not text.startswith("file:") else text


def _without_file_scheme(text: str) -> str:
    return text if os.path.exists(text) else re.sub(r"^file:(//)?", "", text)


def _variable(found: re.Match[str]) -> str:
    if (value := os.environ.get(f"WDS_{found[1]}")) is None:
        raise ValueError(
            f"A shard's name has {found[0]}, which stands for the environment variable "
            f"WDS_{found[1]}. Set that, or write the name out."
        )
    return value


def local_files(pattern: str) -> list[str]:
    is_literal = os.path.exists(pattern)
    paths = [pattern] if is_literal else sorted(glob.glob(pattern, recursive=True))
    if not paths:
        raise FileNotFoundError(
            f"There is no shard {shown(pattern)}. Check the path or the pattern."
        )
    for path in paths:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError(
                f"{path} is not a regular file. Name the shards themselves, with a pattern such "
                'as "train/*.tar".'
            )
    return list(map(os.path.abspath, paths))
