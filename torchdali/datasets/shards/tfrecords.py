"""A dataset for TFRecord files of `tf.train.Example`, and the scanner of that format."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import numpy as np

from torchdali.core.plurals import counted
from torchdali.datasets.shards import protos
from torchdali.datasets.shards.contents import Loaded, Parts, ShardContents, Target, name_of
from torchdali.datasets.shards.members import bytes_of
from torchdali.datasets.shards.patterns import Shards
from torchdali.datasets.shards.records import (
    BadSample,
    Format,
    Input,
    Part,
    Record,
    ShardDamage,
    Wanted,
    take,
)
from torchdali.datasets.shards.sharded import Sharded

_HEADER, _FOOTER = 12, 4  # a length and its checksum; the data's checksum


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _is_header(data: bytes) -> bool:
    return _checksum(data[:8]) == data[8:_HEADER]


def _scan(source: Input, wanted: Wanted) -> Iterator[Record]:
    """A record's key is its offset, and its one part is its data with their checksum."""
    while header := source.read(_HEADER):
        start = source.position - len(header)
        if not _is_header(header):
            if start == 0:
                raise ShardDamage("it is not a TFRecord file, plain or compressed")
            fault = "cut within" if len(header) < _HEADER else "corrupt in"
            raise ShardDamage(f"the shard is {fault} the header of the record at byte {start:,}")
        size = int.from_bytes(header[:8], "little") + _FOOTER
        data = take(source, size, wanted("", size), f"the record at byte {start:,}")
        yield Record(str(start), {"": Part(start + _HEADER, size, data)}, source.position)


class _Features(ShardContents):
    """The `ShardContents` of TFRecord files, which picks the features of each example by name."""

    form = Format("tfrecord", _scan, _is_header)

    def __init__(self, image: str, target: Target, exif_transpose: bool) -> None:
        super().__init__(target, exif_transpose)
        if not isinstance(image, str):
            raise TypeError(f"image is the name of a feature, not {image!r}.")
        self._image = image
        protos.message("Example", "tfrecord")

    def load(self, shard: str, key: str, parts: Parts) -> Loaded:
        whole = bytes_of(parts[""])
        if _checksum(data := whole[:-_FOOTER]) != whole[-_FOOTER:]:
            raise BadSample(
                "the record is corrupt: its checksum does not match",
                'Copy or write the shard again, or pass on_error="skip".',
            )
        if (example := protos.parsed("Example", "tfrecord", data)) is None:
            raise BadSample("the record is not a tf.train.Example")
        features = {entry.key: entry.value for entry in example.features.feature}

        def value_of(name: str) -> Any:
            if (feature := features.get(name.removesuffix("[]").encode())) is None:
                names = b", ".join(sorted(features)[:20]).decode(errors="replace")
                raise BadSample(
                    f"it has no feature {name!r}, only {names or 'none'}",
                    'Choose among those with `image` and `target`, or pass on_error="skip".',
                )
            return _value(feature, name)

        if not isinstance(image := value_of(self._image), bytes):
            raise BadSample(f"its feature {self._image!r} is not the bytes of an image file")
        return image, name_of(shard, key), self._target(shard, key, value_of)


def _value(feature: Any, name: str) -> Any:
    """One value, or all for a name that ends in []. So the type never varies with the count."""
    kind = next((one for one in ("bytes", "integers") if feature.HasField(one)), "floats")
    values = list(getattr(feature, kind).value)
    if name.endswith("[]"):
        dtype = np.int64 if kind == "integers" else np.float32
        return values if kind == "bytes" else np.array(values, dtype)
    if len(values) != 1:
        raise BadSample(
            f"its feature {name!r} has {counted(len(values), 'value')}, not one",
            f'Ask for "{name}[]" to get them all, or pass on_error="skip".',
        )
    return values[0]


class TFRecords(Sharded):
    """An iterable dataset of `(image, target)` from TFRecord files of `tf.train.Example`.

    It splits its samples by rank and worker itself, so give the loader no sampler and no `shuffle`.
    It needs the `tfrecord` extra, and not TensorFlow.

    Args:
        shards: A path, an fsspec URL or a list of those. Each may have wildcards, and braces as in
            `"train-{000..099}.tar"`.
        transform: The transform that is applied to each RGB image.
        target_transform: A function that is applied to each target.
        image: The name of the feature that holds the image file.
        target: The name of the feature that holds the target, or a list of names for a tuple. A
            name that ends in `[]` gives all of a feature's values.
        shuffle: Whether to shuffle the shards, and then the samples within windows.
        shuffle_window: The most samples in such a window. The default is 100,000 if all shards are
            local and uncompressed, and otherwise 1,000.
        seed: The seed of the shuffle, which must be the same on every rank.
        epoch_size: The number of samples in an epoch over all ranks, or a list with each shard's
            count. Remote or compressed shards need it for `len()`, and on several ranks unless
            `exact` is set.
        exact: Whether the ranks together see each sample exactly once, for evaluation. By default
            they all get the same number of samples instead.
        storage_options: The options that fsspec gets for URLs.
        exif_transpose: Whether to turn each image upright, as its EXIF orientation says.

    Raises:
        FileNotFoundError: If a local shard is missing, or a pattern matches none.
        ValueError: If `exact` is given with `epoch_size`, or `shuffle_window` without `shuffle`.

    Example:
        >>> records = td.datasets.TFRecords("train-*.tfrecord", v2.Resize((32, 32)), shuffle=True)
        >>> images, labels = next(iter(td.DataLoader(records, batch_size=2)))
        >>> images.shape
        torch.Size([2, 3, 32, 32])
    """

    def __init__(
        self,
        shards: Shards,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        image: str = "image/encoded",
        target: Target = "image/class/label",
        shuffle: bool = False,
        shuffle_window: int | None = None,
        seed: int = 0,
        epoch_size: int | Sequence[int] | None = None,
        exact: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        exif_transpose: bool = False,
    ) -> None:
        contents = _Features(image, target, exif_transpose)
        order = shuffle, shuffle_window, seed, epoch_size, exact
        super().__init__(shards, contents, transform, target_transform, *order, storage_options)
