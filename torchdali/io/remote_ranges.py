"""Reads ranges of bytes from one version of a remote file, and notices when that is replaced.

HTTP and S3 have conditional requests for this. Any other file system is asked after each range.
"""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import errno
import math
import time
from collections.abc import Mapping
from typing import Any

from torchdali.core.extras import needed

# What the file systems of fsspec call the things that change with a file.
_TAG_FIELDS = "ETag", "etag", "generation", "blob_id", "CRC"
_VERSION_FIELDS = *_TAG_FIELDS, "mtime", "LastModified", "Last-Modified", "modify", "created"


class Replaced(Exception):
    """Raised when the file is no longer the version that was opened."""


def version_in(details: Mapping[str, Any]) -> str:
    """The first of those fields that an `info` has, or nothing if it has none."""
    return next((str(details[field]) for field in _VERSION_FIELDS if details.get(field)), "")


def is_only_a_time(details: Mapping[str, Any]) -> bool:
    """Whether the version is one that `cp -p` keeps. nginx and Apache tag with size and time."""
    tag = next((str(details[field]) for field in _TAG_FIELDS if details.get(field)), "")
    parts = tag.removeprefix("W/").strip('"').split("-")
    return not tag or (
        len(parts) > 1 and not {f"{details['size']:x}", str(details["size"])}.isdisjoint(parts)
    )


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """What a `Retry-After` asks for, which is a number of seconds or a date. Otherwise 0."""
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return seconds if 0 < (seconds := float(value)) < math.inf else 0
    date = email.utils.parsedate_tz(value)
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else 0


class Ranges:
    """One file of an fsspec file system. `open` fixes the version that `read` then gives."""

    def __init__(self, system: Any, path: str, patience: float) -> None:
        self._system, self._path, self._patience = system, path, patience
        # An asynchronous file system then also drops the connection.
        self._timeout = {"timeout": patience} if system.async_impl else {}
        self._details: Mapping[str, Any] = {}
        self._file: Any = None

    def open(self) -> Mapping[str, Any]:
        self._details = self._info()
        return self._details

    def read(self, start: int, end: int) -> bytes:
        fsspec = needed("fsspec", "Reading a URL", "remote")
        if self._system.async_impl:
            data: bytes = self._system.cat_file(self._path, start=start, end=end, **self._timeout)
        elif type(self._system).cat_file is fsspec.AbstractFileSystem.cat_file:
            data = self._from_open_file(start, end)  # that `cat_file` would open it each time
        else:
            data = self._system.cat_file(self._path, start=start, end=end, cache_type="none")
        self.check()
        return data

    def check(self) -> None:
        """Raises `Replaced` if the file has changed since `open`."""
        self._compare(self._info())

    def _info(self, **arguments: Any) -> Mapping[str, Any]:
        self._system.invalidate_cache(self._path)  # or an earlier listing would answer
        details: Mapping[str, Any] = self._system.info(self._path, **self._timeout, **arguments)
        return details

    def _compare(self, details: Mapping[str, Any]) -> None:
        if any(one(details) != one(self._details) for one in (version_in, _size_in)):
            raise Replaced

    def _from_open_file(self, start: int, end: int) -> bytes:
        """A file that fails or stalls is not used again."""
        file, self._file = self._file, None
        file = file or self._opened()
        file.seek(start)
        data: bytes = file.read(end - start)
        self._file = file
        return data

    def _opened(self) -> Any:
        # Its own read-ahead would download bytes that the next request downloads again.
        return self._system.open(self._path, "rb", cache_type="none")


def _size_in(details: Mapping[str, Any]) -> Any:
    return details.get("size")


class _LocalRanges(Ranges):
    """A local file, such as an archive, which can be replaced and keep its size and time."""

    def _compare(self, details: Mapping[str, Any]) -> None:
        super()._compare(details)
        if any(details.get(field) != self._details.get(field) for field in ("ino", "created")):
            raise Replaced


class _S3Ranges(Ranges):
    """An object of S3. An open file of s3fs sends `If-Match` with each request."""

    def read(self, start: int, end: int) -> bytes:
        try:
            return self._from_open_file(start, end)
        except OSError as error:
            if error.errno in (errno.EBUSY, errno.EINVAL):  # how s3fs reports a status of 412
                self.check()
            raise

    def _opened(self) -> Any:
        self._system.invalidate_cache(self._path)
        self._compare((file := super()._opened()).details)
        return file


class _HttpRanges(Ranges):
    """A file on a web server. Some ignore conditions, so each answer's headers are compared too."""

    _sends_conditions = True

    def read(self, start: int, end: int) -> bytes:
        headers = {**self._system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        options = {"raise_for_status": self._inspect, **self._timeout}
        try:
            data: bytes = self._system.cat_file(
                self._path, start=start, end=end, headers=headers | self._conditions(), **options
            )
        except Exception as error:
            if (status := getattr(error, "status", None)) not in (412, 416):
                raise
            self.check()
            if status == 416 or not self._conditions():
                raise
            self._sends_conditions = False  # a server that redirects may have other tags
            return self.read(start, end)
        return data

    def _conditions(self) -> dict[str, str]:
        tag, date = self._details.get("ETag", ""), self._details.get("Last-Modified")
        if self._sends_conditions and tag.startswith('"'):  # a weak tag matches nothing
            return {"If-Match": tag}
        return {"If-Unmodified-Since": date} if self._sends_conditions and date else {}

    async def _inspect(self, answer: Any) -> None:
        version = version_in(answer.headers).removeprefix("W/")
        size = answer.headers.get("Content-Range", "").rpartition("/")[2]
        has_other_size = size.isdecimal() and int(size) != self._details["size"]
        field = "ETag" if "ETag" in answer.headers else "Last-Modified"
        has_other_version = (
            version and self._details.get(field, version).removeprefix("W/") != version
        )
        if answer.ok and (has_other_size or has_other_version):
            answer.close()
            raise Replaced

    def _info(self, **arguments: Any) -> Mapping[str, Any]:
        return super()._info(raise_for_status=self._wait_if_asked)

    async def _wait_if_asked(self, answer: Any) -> None:
        """fsspec follows a refused HEAD with a GET at once."""
        if answer.method == "HEAD" and answer.status in (429, 503):
            await asyncio.sleep(min(seconds_to_wait(answer.headers), self._patience / 2))


def ranges_of(system: Any, path: str, patience: float) -> Ranges:
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    kinds = {"http": _HttpRanges, "s3": _S3Ranges, "file": _LocalRanges}
    kind = next((kinds[name] for name in kinds if name in protocols), Ranges)
    return kind(system, path, patience)
