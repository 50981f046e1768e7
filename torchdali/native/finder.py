"""Getting a library for a GPU: the wheel's own, else one from the cache, else a new one."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchdali.core.errors import BuildError
from torchdali.io.cache_folder import (
    cache_folder,
    is_disk_full,
    private_temp_folder,
    writable_folder,
)
from torchdali.native import build, diagnosis, driver, sources, stamp, toolchain
from torchdali.native.build_once import build_once
from torchdali.native.build_process import say

PREBUILT = Path(__file__).with_name("libtorchdali.so")
_BUILD_BYTES = 64 << 20  # a cache with less room is passed over for the temporary folder


class Found(NamedTuple):
    """A built library's file, and what it is for."""

    path: Path
    stamp: stamp.BuildStamp

    def __str__(self) -> str:
        origin = "prebuilt" if self.path == PREBUILT else "built here"
        cuda = f" with CUDA {driver.dotted(self.stamp.cuda)}" if self.stamp.cuda else ""
        return f"{origin} for {self.stamp.targets}{cuda}: {self.path}"


def library_for(architectures: Sequence[int], jobs: int | None = None) -> Found:
    """Find or build a library for those GPUs. No architectures stands for all."""
    supported = driver.cuda_version()
    prebuilt = stamp.read(PREBUILT)
    refusal = _refusal(prebuilt, architectures, supported)
    if prebuilt and not refusal:
        return Found(PREBUILT, prebuilt)
    try:
        return _cached_or_built(architectures, supported, jobs)
    except BuildError as error:
        if not PREBUILT.exists():
            raise
        raise BuildError(
            f"{error}\nThe wheel's own library is of no use here: {refusal}."
        ) from None


def opened(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(diagnosis.of_loading(path, str(error))) from error


def available() -> list[Found]:
    """The whole libraries of today's sources."""
    paths = [PREBUILT, *_cached(made_of := sources.fingerprint())]
    stamps = ((path, stamp.read(path)) for path in paths)
    return [Found(path, one) for path, one in stamps if one and one.sources == made_of]


def _refusal(
    found: stamp.BuildStamp | None, architectures: Sequence[int], supported: driver.Version | None
) -> str | None:
    if found is None:
        return "it is damaged, so install the wheel again with --force-reinstall --no-deps"
    if found.sources != sources.fingerprint():
        return "it was built from other sources, so uninstall torchdali and install it again"
    if found.cuda and not found.runs_on(supported):
        return f"it needs an update of {driver.driver_for(found.cuda[0])}"
    if not (all(map(found.serves, architectures)) if architectures else found.for_all):
        return f"it is for {found.targets}"
    return None


def _cached_or_built(
    architectures: Sequence[int], supported: driver.Version | None, jobs: int | None
) -> Found:
    fitting = [one for one in available() if not _refusal(one.stamp, architectures, supported)]
    try:
        return _of_this_compiler(fitting, architectures, supported, jobs)
    except BuildError:
        if fitting:  # built ahead, on a login node or in a Dockerfile's earlier stage
            return fitting[0]
        raise


def _of_this_compiler(
    fitting: list[Found],
    architectures: Sequence[int],
    supported: driver.Version | None,
    jobs: int | None,
) -> Found:
    tools = toolchain.find(architectures, supported)
    wanted = build.stamp_for(tools, architectures)
    for one in fitting:
        if one.stamp.compiler == wanted.compiler:
            return one

    label = "all" if wanted.for_all else "-".join(f"sm{one}" for one in wanted.architectures)
    folder = cache_folder()
    try:
        folder = writable_folder(folder, say, _BUILD_BYTES)
        target = folder / f"{label}-{wanted.sources}-{wanted.compiler}.so"
        build_once(
            target,
            lambda: stamp.read(target) == wanted,
            lambda: build.compile_library(target, tools, wanted, jobs),
        )
    except OSError as error:
        raise _unwritable(folder, error) from error
    return Found(target, wanted)


def _cached(made_of: str) -> Iterator[Path]:
    for folder in filter(None, (cache_folder(), private_temp_folder(create=False))):
        with contextlib.suppress(OSError):
            yield from sorted(folder.glob(f"*-{made_of}-*.so"))


def _unwritable(folder: Path, error: OSError) -> BuildError:
    if is_disk_full(error):
        return BuildError(diagnosis.full_disk(folder))
    return BuildError(
        f"torchdali cannot build its kernels in {folder}: {error}.\n"
        "Set XDG_CACHE_HOME to a folder that you can write to."
    )
