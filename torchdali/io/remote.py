"""Reading URLs through fsspec, with range requests that time out and are tried again."""

from __future__ import annotations

import functools
import gzip
import hashlib
import re
import tarfile
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoAnswer
from typing import Any

from torchdali.core.errors import ShardChanged, changed_while_read
from torchdali.core.extras import needed
from torchdali.core.plurals import counted
from torchdali.core.secrets import shown
from torchdali.core.worker_status import now_loading
from torchdali.io.ram_cache import active_cache
from torchdali.io.remote_ranges import (
    Replaced,
    is_only_a_time,
    ranges_of,
    seconds_to_wait,
    version_in,
)
from torchdali.io.stamp import Stamp, digest_of
from torchdali.io.urls import archive_of, is_url, unchained, without_secrets

BLOCK = 8 << 20
LEAST_REQUEST = 64 << 10
_SAMPLE_BLOCKS, _SAMPLE_BLOCK_BYTES = 4, 4096  # each takes a request
ATTEMPTS = 6
FIRST_PAUSE = 0.5  # seconds, doubled each time
PATIENCE = 40.0  # seconds a request. All attempts end before NCCL gives up, after 600.
MAX_WAIT = 300.0  # seconds in all, for a server that asks us to come back later
OLDEST_FSSPEC = 2025, 9  # an older one keeps its event loop across a fork, and hangs in a worker
_DAMAGE = zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError


class DamagedArchive(OSError):
    """Raised for a local archive. The damage of a remote one may be the network's."""


def _started(work: Callable[[], Any]) -> Future[Any]:
    """On a daemon thread, since a pool's would keep the process alive for a stalled request."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="torchdali-remote", daemon=True).start()
    return future


class Remote:
    """The file at one URL, whose requests are tried again when they fail.

    Its failures are never a `DecodeError`, so that `on_error` hides no outage.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options, self.name = url, options, shown(url)
        self.closed = False
        fsspec = needed("fsspec", f"Reading {self.name}", "remote")
        if tuple(map(int, fsspec.__version__.split(".")[:2])) < OLDEST_FSSPEC:
            raise ImportError(
                f"Reading {self.name} needs fsspec {'.'.join(map(str, OLDEST_FSSPEC))} or newer, "
                f'not {fsspec.__version__}.\nUpgrade it with: pip install "torchdali[remote]"'
            )
        if "s3://" in url:
            needed("s3fs", f"Reading {self.name}", "s3")
        self._system, self._path = self.retried(
            lambda: fsspec.core.url_to_fs(unchained(url), **options)
        )
        self.ranges = ranges_of(self._system, self._path, PATIENCE)

    def retried(self, work: Callable[[], Any], failed: Callable[[], None] = lambda: None) -> Any:
        waited = 0.0
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return _started(work).result(PATIENCE)
            except Exception as error:
                (kind, cause), asked = _judged(error), _pause_asked(error)
                archive = archive_of(self._url)
                if isinstance(error, _DAMAGE) and archive and not is_url(archive):
                    kind = DamagedArchive
            if (waited := waited + asked) > MAX_WAIT:
                cause += f", and asks to wait for {counted(round(asked), 'second')}"
                break
            if kind is not ConnectionError or attempt == ATTEMPTS or self.closed:
                break
            if not asked:
                failed()
            time.sleep(max(asked, FIRST_PAUSE * 2 ** (attempt - 1)))
        if kind is ShardChanged:
            raise changed_while_read(self.name)
        # Raised out here, so that it does not carry the library's error, which may quote secrets.
        cause = without_secrets(cause, self._url, self._options).rstrip(".")
        if kind is DamagedArchive:
            raise kind(f"{self.name} is in a damaged archive ({cause}).\nCopy the archive again.")
        if kind is ConnectionError:
            raise kind(
                f"{self.name} cannot be read, after {counted(attempt, 'attempt')}: {cause}.\n"
                "Check the network and the server, then go on from the loader's last state_dict()."
            )
        raise kind(f"{self.name} cannot be read: {cause}.\nCheck the URL and storage_options.")

    def whole(self) -> bytes:
        return bytes(self.retried(lambda: self._system.cat_file(self._path)))

    def matches(self) -> list[str]:
        self._system.invalidate_cache()  # or an earlier dataset's listing would answer
        timeout = {"timeout": PATIENCE} if self._system.async_impl else {}
        paths = sorted(self.retried(lambda: self._system.glob(self._path, **timeout)))
        if not paths:
            raise FileNotFoundError(f"There is no shard {self.name}. Check the pattern.")
        # What comes before the path, such as a host, and after it, such as an archive.
        before, found, after = self._url.partition(self._path)
        if not found:
            return list(map(self._system.unstrip_protocol, paths))
        return [before + path + after for path in paths]


def _beneath(error: BaseException) -> BaseException:
    """fsspec's HTTP reports any failure to get a file's size as a missing file."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    is_of_network = isinstance(cause, OSError) or type(cause).__module__.startswith("aiohttp")
    return cause if cause and is_of_network else error


def _pause_asked(error: BaseException) -> float:
    """The seconds of the `Retry-After` with a status of 429 or 503, from aiohttp or botocore."""
    if getattr(error := _beneath(error), "status", None) in (429, 503):
        return seconds_to_wait(getattr(error, "headers", None) or {})
    answer = getattr(error.__cause__ or error, "response", None)
    about = answer.get("ResponseMetadata", {}) if isinstance(answer, dict) else {}
    is_busy = about.get("HTTPStatusCode") in (429, 503)
    return seconds_to_wait(about.get("HTTPHeaders", {})) if is_busy else 0


def _judged(error: BaseException) -> tuple[type[Exception], str]:
    """The type to raise, which is ConnectionError if another attempt may help, and the cause."""
    if isinstance(error := _beneath(error), Replaced):
        return ShardChanged, ""
    if isinstance(status := getattr(error, "status", None), int) and status >= 400:
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        return kinds.get(status, ConnectionError), f"the server answers with status {status}"
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError, "there is no such file"
    if isinstance(error, (NoAnswer, TimeoutError)) or type(error).__name__ == "FSTimeoutError":
        return ConnectionError, f"no answer came within {PATIENCE:g} seconds"
    if "Credential" in type(error).__name__:  # botocore's are no OSError
        return PermissionError, str(error)
    lasting = PermissionError, ImportError, ValueError, TypeError
    kind = next((one for one in lasting if isinstance(error, one)), ConnectionError)
    return kind, f"{type(error).__name__}: {error}"


def remote_files(pattern: str, options: Mapping[str, Any]) -> list[str]:
    """A `?` starts a query, and is no wildcard."""
    has_wildcard = re.search(r"\*|(?<!//)\[", shown(pattern))
    return Remote(pattern, options).matches() if has_wildcard else [pattern]


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


class RemoteInput:
    """A reader that goes through a URL from start to end, fetching one block ahead.

    The loader's RAM cache keeps the blocks, if there is one.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        now_loading(url)
        # A member's own details come from its archive's directory, which is read only once.
        self._archive, of_archive = None, dict[str, Any]()
        if archive := archive_of(url):
            self._archive = Remote(archive, options.get(archive.partition("://")[0], {}))
            of_archive = self._archive.retried(self._archive.ranges.open)
        self._remote = remote = Remote(url, options)
        details = remote.retried(remote.ranges.open)
        if details.get("type") == "directory":
            raise ValueError(
                f"{remote.name} is a folder. Name the shards themselves, with a pattern such as "
                '"train/*.tar".'
            )
        if details.get("size") is None:
            raise OSError(
                f"{remote.name} cannot be read: its server does not tell its size.\nServe it with "
                "Content-Length and ranges, or copy it to a disk."
            )
        self.size: int = details["size"]
        self._has_version = bool(version := version_in(details) + version_in(of_archive))
        self.version = _digest(self.size, version)[:16]
        is_weak = all(map(is_only_a_time, filter(None, (details, of_archive))))
        self.needs_sample = self._has_version and is_weak and self.size > 0  # for its stamp
        self._stamp: Stamp | None = None
        self._key = _digest(url, BLOCK)
        self._request = BLOCK
        self._start, self._data = 0, b""
        self._ahead: tuple[int, Future[Any]] | None = None
        self.position = 0

    @property
    def stamp(self) -> Stamp:
        """What is kept of the file goes by this. Its `sample` is 0 if the file has no version."""
        # Before Python 3.12, `cached_property` would have all shards wait for one lock.
        self._stamp = self._stamp or self._new_stamp()
        return self._stamp

    def _new_stamp(self) -> Stamp:
        pieces = [self.version.encode()]
        if self.needs_sample:
            count = min(_SAMPLE_BLOCK_BYTES, self.size)
            for block in range(_SAMPLE_BLOCKS):
                start = (self.size - count) * block // (_SAMPLE_BLOCKS - 1)
                piece = functools.partial(self._remote.ranges.read, start, start + count)
                pieces.append(self._remote.retried(piece))
                if len(pieces[-1]) == self.size:  # it is small, or the server knows no ranges
                    break
        return Stamp(self.size, sample=self._has_version * digest_of(b"".join(pieces)))

    def read(self, count: int) -> bytes:
        pieces = []
        end = min(self.position + count, self.size)
        while self.position < end:
            if not self._start <= self.position < self._start + len(self._data):
                self._advance()
            pieces.append(self._data[self.position - self._start : end - self._start])
            self.position += len(pieces[-1])
        return b"".join(pieces)

    def skip(self, count: int) -> int:
        count = max(min(count, self.size - self.position), 0)
        self.position += count
        return count

    def check(self) -> None:
        """Each request has done that."""

    def close(self) -> None:
        self._remote.closed, self._data, self._ahead = True, b"", None

    def _advance(self) -> None:
        now_loading(self._remote.name)
        cache, ahead, self._ahead = active_cache(), self._ahead, None
        if ahead and ahead[0] == self.position // BLOCK:
            self._start, self._data = ahead[1].result()
        else:
            self._start, self._data = self._block(self.position, cache)
        if (end := self._start + len(self._data)) < self.size:
            self._ahead = end // BLOCK, _started(functools.partial(self._block, end, cache))

    def _block(self, start: int, cache: Any) -> tuple[int, bytes]:
        """Bytes from `start` or before, to its block's end or beyond, and where they start."""
        number = start // BLOCK
        key, end = f"{self._key}/{number}", min((number + 1) * BLOCK, self.size)
        if cache is not None:
            # Without a version, each loader reads it anew.
            key += f"/{self.version}/{self.stamp.sample or cache.generation}"
            start = number * BLOCK
            if (kept := cache.get(key)) is not None:
                return start, kept
        pieces, reached = [], start
        while reached < end and not self._remote.closed:
            piece = self._remote.retried(functools.partial(self._piece, reached, end), self._shrink)
            if len(piece) == self.size > end - start:  # the server knows no ranges
                return 0, piece
            pieces.append(piece)
            reached += len(piece)
        self._request = min(2 * self._request, BLOCK)
        data = b"".join(pieces)
        if cache is not None and reached == end:
            cache.put(key, data)
        return start, data

    def _piece(self, start: int, end: int) -> bytes:
        end = min(end, start + self._request)
        try:
            data: bytes = self._remote.ranges.read(start, end)
        finally:
            if self._archive:
                self._archive.ranges.check()
        if len(data) == self.size and end - start < self.size:
            return data if self.size > BLOCK else data[start:end]
        if len(data) != end - start:
            raise ConnectionError(f"{counted(len(data), 'byte')} came, not {end - start:,}")
        return data

    def _shrink(self) -> None:
        """A failed request's bytes are lost, so a line that keeps dropping gets smaller ones."""
        self._request = max(self._request // 4, LEAST_REQUEST)
