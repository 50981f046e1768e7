"""What may happen to files and disks while they are in use."""

import contextlib
import os
import resource
from pathlib import Path

from torchdali.io import cached_files, stamp
from torchdali.io.stamp import Stamp
from torchdali.media.video import catalog


def rewrite_unseen(path, data, how="renamed"):
    """Gives the file other bytes, with the same size and time of modification, as `cp -p` may."""
    before, target = os.stat(path), Path(f"{path}.new" if how == "renamed" else path)
    assert len(data) == before.st_size
    target.write_bytes(data)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(target, path)


def without_change_times(monkeypatch):
    """Files of one size all look the same to `stat`, as in reproducible SquashFS images."""
    for module in stamp, cached_files, catalog:
        monkeypatch.setattr(module, "stamp_of", lambda one: Stamp(one.st_size, 10**9, 10**9, 1))


@contextlib.contextmanager
def no_room():
    """No file may grow past 100 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
