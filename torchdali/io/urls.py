"""Tells URLs from paths, and takes fsspec's chains of them apart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from torchdali.core.secrets import NEXT_IN_CHAIN, USER, shown

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]*://")
_MEMBER = re.compile(r"(zip|tar|libarchive|gzip|bz2|xz)://.*::")


def is_url(shard: str) -> bool:
    return _URL.match(shard) is not None


def unchained(url: str) -> str:
    """With each `::` in an HTTP password or query escaped, since fsspec would split there."""

    def escaped(one: str) -> str:
        if not one.startswith(("http://", "https://")):
            return one
        one = USER.sub(lambda user: user[0].replace("::", "%3A%3A"), one, 1)
        return re.sub(r"\?.*", lambda query: query[0].replace("::", "%3A%3A"), one)

    return "".join(map(escaped, NEXT_IN_CHAIN.split(url)))


def archive_of(url: str) -> str | None:
    """The path or URL of the outermost archive, for a chain such as `zip://a.tar::all.zip`."""
    return unchained(url).rpartition("::")[2] if _MEMBER.match(url) else None


def without_secrets(text: str, url: str, options: Mapping[str, Any]) -> str:
    """For another library's message, which may quote any part of what it was given."""
    secrets = set(_strings(options))
    for one in NEXT_IN_CHAIN.split(url):
        if user := USER.search(one):
            secrets |= {*user[0].removesuffix("@").split(":", 1)}
        query = USER.sub("", one, 1).partition("?")[2]
        secrets |= {field.split("=", 1)[-1] for field in query.split("&")}
    secrets |= {spelled(secret) for secret in secrets for spelled in (quote, unquote)}
    text = shown(text.replace(url, shown(url)))
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "...") if len(secret) > 3 else text
    return text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and not is_url(value):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(one)
