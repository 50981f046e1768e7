"""The exceptions that torchdali raises."""

from __future__ import annotations

import sys
from typing import Any

from torchdali.core.secrets import censor, shown

_NOT_FETCHED = "Check the URL. Only shards and Hugging Face cells are fetched: download the rest."


def _without_secrets(path: str, cause: str, remedy: str) -> tuple[str, str, str]:
    """For a new error. The one that is being handled is printed with it, so it loses them too."""
    censor(handled := sys.exc_info()[1])
    if isinstance(handled, FileNotFoundError) and ":/" in str(handled.filename):
        remedy = _NOT_FETCHED
    return shown(str(path)), shown(cause), shown(remedy)


class DecodeError(OSError):
    """The error for an image, a video or a shard that cannot be read or decoded.

    It is an `OSError`, and keeps its arguments as attributes. The loader raises it at the batch
    that holds the bad sample, unless its `on_error` is `"skip"` or `"replace"`.

    Args:
        path: The file that is bad.
        cause: What is wrong with it.
        index: The index of its sample, or None if it belongs to none.
        remedy: What to do about it, which ends the message.

    Example:
        >>> try:
        ...     next(iter(td.DataLoader(td.datasets.ImageList(["missing.jpg"]))))
        ... except td.DecodeError as error:
        ...     print(Path(error.path).name, error.index)
        missing.jpg 0
    """

    def __init__(
        self,
        path: str,
        cause: str = "",
        index: Any = None,
        remedy: str = 'Replace the file, or pass on_error="skip".',
    ) -> None:
        path, cause, remedy = _without_secrets(path, cause, remedy)
        # torch rebuilds a worker's exception from its message alone, which arrives as `path`.
        where = path if index is None else f"{path} (sample {index})"
        super().__init__(f"{where}: {cause}.\n{remedy}" if cause else path)
        self.path = path
        self.cause = cause
        self.index = index
        self.remedy = remedy

    def detached(self, index: Any = None) -> DecodeError:
        """A copy to keep. A traceback would hold its frames' batches and threads in a cycle."""
        return DecodeError(self.path, self.cause, index, self.remedy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.cause, self.index, self.remedy)


def as_cause(error: BaseException) -> BaseException:
    """For `raise ... from` in a `contextmanager`.

    From Python 3.12 on, its traceback there is a cycle, which holds every caller's frame and so a
    batch's GPU memory until the garbage collector runs.
    """
    return error.with_traceback(None)


class AnnotationError(ValueError):
    r"""The error for labels that cannot be read, or that do not match their images or videos.

    It is a `ValueError`, and keeps its arguments as attributes.

    Args:
        path: The label file, or the name of the function that was given the labels.
        cause: What is wrong with them.
        line: The line of the file, counted from 1, or None if it is not known.
        remedy: What to do about it, which ends the message.

    Example:
        >>> _ = Path("bad.csv").write_text("video,start,end,label\nclip0,0,soon,walk\n")
        >>> try:
        ...     td.labels.table("bad.csv")
        ... except td.AnnotationError as error:
        ...     print(error.path, error.line)
        bad.csv 2
    """

    def __init__(
        self, path: str, cause: str = "", line: int | None = None, remedy: str = ""
    ) -> None:
        path, cause, remedy = _without_secrets(path, cause, remedy)
        where = path if line is None else f"{path}, line {line}"
        super().__init__(f"{where}: {cause}.\n{remedy}".rstrip() if cause else path)
        self.path = path
        self.cause = cause
        self.line = line
        self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.cause, self.line, self.remedy)


class SizeError(ValueError):
    """A transform does not fit the size of one image of a batch, the one in place `row`."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class StallError(RuntimeError):
    """No batch has come within the timeout. It is a RuntimeError, as torch's own timeout is."""

    def __init__(self, message: str) -> None:
        super().__init__(shown(message))


def stalled_read(names: list[str], seconds: float) -> StallError:
    """Make the error for files whose reading has outlasted the timeout."""
    others = f" and {len(names) - 1} more" if names[1:] else ""
    return StallError(
        f"DataLoader timed out after {seconds:g} seconds, reading {''.join(names[:1]) or 'a file'}"
        f"{others}.\nCheck that storage, or pass a larger `timeout`."
    )


class BuildError(RuntimeError):
    """The error for GPU kernels that cannot be compiled or loaded.

    It is a `RuntimeError`, and is raised where you have asked for a GPU. With the default `device`,
    the loader warns and runs on the CPU instead. `torchdali doctor` gives the remedy.

    Example:
        >>> device = "cuda" if torch.cuda.is_available() else "cpu"
        >>> try:
        ...     images = td.ops.decode_image(["photo.jpg"], device)
        ... except td.BuildError:
        ...     images = td.ops.decode_image(["photo.jpg"], "cpu")
    """


class UsageError(Exception):
    """A command's arguments do not fit together. It is printed without a traceback."""


class ShardChanged(OSError):
    """Raised when a shard changes while it is in use. `on_error` does not hide it."""


def changed_while_read(name: str) -> ShardChanged:
    """Make the error for a shard that has been replaced in mid-epoch."""
    return ShardChanged(
        f"{name} has changed while it was being read.\nStart the epoch afresh, which takes the "
        "shard as it is now."
    )
