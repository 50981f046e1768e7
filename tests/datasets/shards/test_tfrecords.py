"""On files that TensorFlow wrote: see stored/make.py."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.datasets.shards.writers import batches, flat, targets
from torchdali import DecodeError
from torchdali.datasets import TFRecords
from torchdali.datasets.shards import protos, tfrecords

PLAIN, GZIP = (Path(__file__).parent / f"stored/{name}.tfrecord" for name in ("plain", "gzip"))
LABELS = [-1, 99, 199, 299, 399]


def pixels(number):
    return (np.arange(6 * 8 * 3).reshape(6, 8, 3) * (number + 3) % 256).astype(np.uint8)


def starts(data):
    found = [0]
    while found[-1] < len(data):
        found.append(found[-1] + 16 + int.from_bytes(data[found[-1] :][:8], "little"))
    return found


def framed(data):
    length = len(data).to_bytes(8, "little")
    return length + tfrecords._checksum(length) + data + tfrecords._checksum(data)


@pytest.mark.parametrize("file", [PLAIN, GZIP])
def test_gives_what_tensorflow_wrote(file):
    assert targets(TFRecords(file, target_transform=str)) == list(map(str, LABELS))
    names = "image/class/text", "weight", "image/class/text[]", "xmin[]", "ids[]"
    samples = list(TFRecords(file, np.asarray, target=names))
    assert len(samples) == 5
    for number, (image, (*plain, xmin, ids)) in enumerate(samples):
        np.testing.assert_array_equal(image, pixels(number), strict=True)
        assert plain == [b"picture %d" % number, number / 4, [b"picture %d" % number]]
        np.testing.assert_array_equal(xmin, np.arange(number, dtype=np.float32) / 8, strict=True)
        np.testing.assert_array_equal(ids, np.arange(number), strict=True)


@pytest.mark.parametrize("file", [PLAIN, GZIP])
def test_ranks_split_shuffle_and_resume(file):
    dataset = TFRecords([file] * 3, shuffle=True, shuffle_window=3, exact=True)
    found = [batches(dataset, 1, rank, 2, 2) for rank in range(2)]
    assert sorted(flat(flat(found))) == sorted(LABELS * 3)
    assert found == [batches(dataset, 1, rank, 2, 2, reopen=True) for rank in range(2)]


def test_local_files_are_counted():
    assert len(TFRecords([PLAIN, PLAIN])) == 10


@pytest.mark.parametrize("other_shard", [PLAIN, GZIP])
def test_any_changed_byte_or_cut_is_found(tmp_path, other_shard):
    data = PLAIN.read_bytes()
    start, end = starts(data)[2:4]
    for at in *range(start, start + 14), end - 5, end - 1:
        changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        cases = [(changed, "corrupt", LABELS[3:] * (at >= start + 12)), (data[: at + 1], "cut", [])]
        for content, cause, after in cases[: 1 + (at + 1 < end)]:
            (file := tmp_path / f"{at}-{cause}").write_bytes(content)
            found = targets(TFRecords([file, other_shard], target=["__url__", "image/class/label"]))
            (error,) = [one for one in found if isinstance(one, DecodeError)]
            assert error.path.startswith(str(file)) and cause in error.cause
            own = [one[1] for one in found if one is not error and one[0] == str(file)]
            assert own == LABELS[:2] + after


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": "jpeg"}, "no feature 'jpeg', only ids, image/class/label, "),
        ({"image": "weight"}, "not the bytes of an image"),
        ({"target": "xmin"}, r'(?s)has 0 values, not one.*"xmin\[\]"'),
    ],
)
def test_a_wrong_feature_is_named(options, message):
    with pytest.raises(DecodeError, match=message):
        next(iter(TFRecords(PLAIN, **options)))


def test_other_files_are_refused(tmp_path):
    with pytest.raises(DecodeError, match="not a TFRecord file"):
        TFRecords(shutil.copy(PLAIN.with_name("shard.tar"), tmp_path))
    # This length starts with gzip's signature.
    (tmp_path / "other").write_bytes(framed(b"\xff" * 0x088B1F) + PLAIN.read_bytes())
    error, *rest = targets(TFRecords(tmp_path / "other"))
    assert "not a tf.train.Example" in error.cause and rest == LABELS


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf.descriptor_pb2", None)
    protos._classes.cache_clear()
    with pytest.raises(ImportError, match=r"torchdali\[tfrecord\]"):
        TFRecords(PLAIN)
