"""A dataset for LMDB databases whose values are Caffe's `Datum` messages."""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from torchdali.core.arguments import sample_index
from torchdali.core.errors import DecodeError, ShardChanged
from torchdali.core.extras import needed
from torchdali.core.fetch_context import labelled
from torchdali.core.plurals import counted
from torchdali.core.secrets import local_path
from torchdali.datasets.identified import Identified
from torchdali.datasets.shards import lmdb_pages, protos
from torchdali.datasets.shards.contents import Transforming, name_of
from torchdali.datasets.shards.records import BadSample, ShardDamage
from torchdali.io.member import Shard
from torchdali.io.stamp import no_content, sampled_stamp
from torchdali.media.image.encoded import EncodedImage
from torchdali.recording.recorder import recording

_COPY_AGAIN = "Copy or write the database again."


class _Database:
    """An open LMDB file, shared between datasets because LMDB allows a process only one handle.

    A forked child keeps its parent's: without a lock file, a handle is only a read-only mapping.
    """

    def __init__(self, file: str) -> None:
        lmdb = needed("lmdb", "Reading an LMDB database", "lmdb")
        self.errors = lmdb.Error
        try:
            self.handle = lmdb.open(file, subdir=False, readonly=True, lock=False, readahead=False)
        except lmdb.Error as error:
            remedy = "Is it open in this process? Close that handle. Otherwise copy it again."
            cause = f"it cannot be opened as LMDB ({error})"
            raise DecodeError(file, cause, remedy=remedy) from None
        try:
            lmdb_pages.check(file, self.handle.stat()["psize"], self.handle.info()["last_pgno"] + 1)
        except ShardDamage as error:
            self.handle.close()
            raise DecodeError(file, str(error), remedy=_COPY_AGAIN) from None


_databases: weakref.WeakValueDictionary[tuple[int, int], _Database] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def _database(file: str) -> _Database:
    status = os.stat(file)
    with _lock:
        if (database := _databases.get(key := (status.st_dev, status.st_ino))) is None:
            database = _databases[key] = _Database(file)
    return database


class Lmdb(Transforming, Identified, Dataset[tuple[Any, Any]]):
    """A dataset of `(image, label)` from an LMDB database of Caffe's `Datum` messages.

    It is map-style, and its samples are in the order of their keys. A datum holds an image file, or
    raw grey or BGR pixels, and either way the image is RGB. It needs the `lmdb` extra.

    Args:
        path: The local database's folder or file. Nothing may write to it while it is in use.
        transform: The transform that is applied to each RGB image.
        target_transform: A function that is applied to each target.
        exif_transpose: Whether to turn each image upright, as its EXIF orientation says.

    Raises:
        FileNotFoundError: If there is no database at `path`.
        DecodeError: If the database is corrupt or cannot be opened.

    Example:
        >>> image, label = td.datasets.Lmdb("train_lmdb", v2.Resize((32, 32)))[0]
        >>> image.mode, image.size
        ('RGB', (32, 32))
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        exif_transpose: bool = False,
    ) -> None:
        self.transform, self.target_transform = transform, target_transform
        self.applies_exif = bool(exif_transpose)
        protos.message("Datum", "lmdb")
        self._path = path = os.path.abspath(local_path(path))
        self._file = os.path.join(path, "data.mdb") if os.path.isdir(path) else path
        if not os.path.isfile(self._file):
            raise FileNotFoundError(
                f"There is no file {self._file}. Pass a local LMDB folder, which holds data.mdb."
            )
        self._shard = Shard(self._file, sampled_stamp(self._file), no_content)
        self._database: _Database | None = _database(self._file)
        # In two objects, since a forked worker would copy a list's pages by counting references.
        keys, lengths = bytearray(), [0]
        try:
            with self._database.handle.begin() as reading:
                for key in reading.cursor().iternext(values=False):
                    keys += key
                    lengths.append(len(key))
        except self._database.errors as error:
            cause = f"the database is corrupt ({error})"
            raise DecodeError(self._file, cause, remedy=_COPY_AGAIN) from None
        self._keys, self._borders = bytes(keys), np.cumsum(lengths)
        self._fingerprint = hashlib.sha256(keys).hexdigest()

    def __len__(self) -> int:
        return len(self._borders) - 1

    def resume_identity(self) -> list[Any]:
        """Return what a saved state knows this dataset by, which is a hash of its keys."""
        return [self._fingerprint]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_database": None}

    def __repr__(self) -> str:
        return f"Lmdb({counted(len(self), 'sample')} in {self._path})"

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = sample_index(index, len(self))
        key = self._keys[self._borders[index] : self._borders[index + 1]]
        name = name_of(self._path, key.decode(errors="backslashreplace"))
        try:
            datum = self._datum(key)
            with recording(None):  # raw pixels go to the transform as they are
                image = self._image(datum, name)
        except BadSample as error:
            raise error.of(name, index) from None
        change = self.target_transform
        target = datum.label if change is None else change(datum.label)
        with labelled(lambda: target):
            return self._deferred(image), target

    def _datum(self, key: bytes) -> Any:
        self._shard.check()  # first, since reading a mapped file that has been cut ends the process
        database = self._database = self._database or _database(self._file)
        try:
            with database.handle.begin() as reading:
                value = reading.get(key)
        except database.errors as error:
            raise BadSample(f"the database is corrupt ({error})", _COPY_AGAIN) from None
        if value is None:
            raise ShardChanged(
                f"{self._path} has changed since the dataset was made. Make it again."
            )
        if (datum := protos.parsed("Datum", "lmdb", value)) is None:
            raise BadSample("its value is not a Caffe Datum")
        return datum

    def _image(self, datum: Any, name: str) -> EncodedImage | Image.Image:
        pixels = np.frombuffer(datum.data, np.uint8)
        if not pixels.size:
            kind = "floats" if datum.float_data else "nothing"
            raise BadSample(f"its Datum holds {kind}, and no image file or uint8 pixels")
        shape = channels, height, width = datum.channels, datum.height, datum.width
        if datum.encoded:
            return EncodedImage.unread(pixels, self.applies_exif, name)
        if channels not in (1, 3) or height < 1 or channels * height * width != pixels.size:
            raise BadSample(
                f"its Datum has {counted(pixels.size, 'byte')} of shape {list(shape)}, which are "
                "not the pixels of one or three channels"
            )
        planes = [Image.fromarray(plane) for plane in pixels.reshape(shape)[::-1]]
        return Image.merge("RGB", planes * (3 // channels))
