import csv
import io
import shutil

import numpy as np
import pytest
import torch

from tests.datasets.video.clip_helpers import Imagined, steady, targets_of
from torchdali import labels
from torchdali.core.errors import AnnotationError


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def loaded(tmp_path, content, frames=4, **options):
    """The classes, and the targets of a clip as long as the video."""
    data = content if isinstance(content, bytes) else content.encode()
    (tmp_path / ("a.npy" if data.startswith(b"\x93NUMPY") else "a.csv")).write_bytes(data)
    table = labels.per_frame(tmp_path, **options)
    dataset = Imagined({"a.mp4": steady(frames)}, frames, labels=table, target="frame")
    return dataset.classes, targets_of(dataset)[0]


@pytest.mark.parametrize(
    "content",
    [
        "2\n2\n0\n1\n",
        "2\r\n\r\n2\r\n0\r\n1".encode("utf-16"),
        "anything\n2\n2\n0\n1\n",
        "2.000e+00\n2.000e+00\n0.000e+00\n1.000e+00\n",
        "Frame,Label\n1,2\n2,2\n3,0\n4,1\n",
        ",label\n0,2\n1,2\n2,0\n3,1\n",
        "Video a;;\n\nframe;label;\n0;2;\n1;2;\n2;0;\n3;1;\n;;\n",
        npy(np.array([2, 2, 0, 1], np.uint8)),
        npy(np.array([[2], [2], [0], [1]])),
    ],
)
def test_class_numbers(tmp_path, content):
    assert loaded(tmp_path, content) == ([0, 1, 2], [2, 2, 0, 1])


@pytest.mark.parametrize(
    "content",
    [
        "sit down\nsit down\nrun\nrun\n",
        '\ufeffLabel\n"sit down"\n sit down \nrun\nrun\n',
        "sit down,\nsit down,\nrun,\nrun,\n",
        "Frame\tWhat\n0\tsit down\n1\tsit down\n2\trun\n3\trun\n",
        "0,sit down\n1,sit down\n2,run\n3,run\n",
        npy(["sit down", "sit down", "run", "run"]),
    ],
)
def test_class_names(tmp_path, content):
    assert loaded(tmp_path, content) == (["run", "sit down"], [1, 1, 0, 0])


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("1,0.5\n0,-2\nnan,1\n0,0\n", [0, 1]),
        ("# p q\n1 0.5\n0  -2\nnan 1\n0 0\n", ["p", "q"]),
        ("p;q\n1;0,5\n0;-2\nNaN;1\n0;0\n", ["p", "q"]),
        ("p,frame_id,q\nTrue,0,0.5\nFalse,1,-2\nTrue,2,nan\nFalse,3,0\n", ["p", "q"]),
        (npy([[1, 0.5], [0, -2], [np.nan, 1], [0, 0]]), [0, 1]),
    ],
)
def test_columns(tmp_path, content, names):
    assert loaded(tmp_path, content) == (names, [[1, 0.5], [0, -2], [0, 0], [0, 0]])


def test_columns_are_aligned_by_name_and_masked(tmp_path):
    (tmp_path / "a.csv").write_text("p,q\n1,0\nnan,nan\n1,1\n")
    (tmp_path / "b.csv").write_text("Q,P\n1,0\n")
    root, table = {"a.mp4": steady(3), "b.mp4": steady(1)}, labels.per_frame(tmp_path)
    dataset = Imagined(root, 4, labels=table, target="multihot", info=True)
    assert targets_of(dataset) == [[[1, 0], [0, 0], [1, 1], [0, 0]], [[0, 1], *[[0, 0]] * 3]]
    assert dataset[0][1].dtype == torch.float32
    assert dataset[0][2]["labelled"].tolist() == [True, False, True, False]
    assert dataset.class_counts().tolist() == [2, 2]
    assert targets_of(Imagined(root, 4, labels=table)) == [[1, 1], [0, 1]]


def test_a_target_can_be_changed_without_harm():
    table = labels.per_frame({"a": [[1.0, 2.0]]})
    for target in ("clip", "frame"):
        dataset = Imagined({"a.mp4": steady(1)}, 1, labels=table, target=target)
        dataset[0][1].zero_()
        assert dataset[0][1].flatten().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "options", "targets"),
    [
        ("1\n1\n0\n", {"tolerance": 1}, [1, 1, 0, -100]),
        ("1\n1\n0\n0\n2\n2\n", {"tolerance": 2}, [1, 1, 0, 0]),
        ("1\n0\n", {"rate": 5}, [1, 1, 0, 0]),
        ("0\n9\n1\n9\n2\n9\n3\n9\n", {"rate": 20}, [0, 1, 2, 3]),
        ("frame,label\n0,1\n2,0\n", {"rate": 5}, [1, 1, 0, 0]),
        ("0\n1\n1\n0\n0\n", {"header": True}, [1, 1, 0, 0]),
        ("action\nb\nb\nb\n", {"header": False}, [0, 1, 1, 1]),
        ("time,Verb\n0,1\n.1,1\n.2,0\n.3,0\n", {"columns": "verb"}, [1, 1, 0, 0]),
        ("0 1\n1 1\n2 0\n3 0\n", {"columns": -1}, [1, 1, 0, 0]),
        ("-1\n1\n1\n0\n", {"ignore": -1}, [-100, 1, 1, 0]),
        ("0.5\n1\n1\n0\n", {}, [[0.5], [1], [1], [0]]),
    ],
)
def test_options(tmp_path, content, options, targets):
    assert loaded(tmp_path, content, **options)[1] == targets


@pytest.mark.parametrize(
    ("content", "options", "line", "message"),
    [
        ("1\n1\n1\n", {}, None, "it has 3 rows, and /videos/a.mp4 has 4 frames"),
        ("1\n1\n", {"tolerance": 1}, None, "it has 2 rows"),
        ("1\n1\n1\n1\n", {"rate": 5}, None, "at rate=5 take 2 rows"),
        ("1\n\n1\n0\n", {"tolerance": 1}, 2, "blank row or comment may stand for a frame"),
        ("what\na\na\nb\nb\n", {"tolerance": 1}, 1, "may be a header or a label"),
        ("0,1,2\n" + "1,0,0\n" * 4, {"tolerance": 1}, 1, "may be a header or a label"),
        ("0 1\n1 1\n2 0\n3 0\n", {}, 1, "column 0 looks like frame numbers"),
        ("time,x\n0,1\n.1,1\n.2,0\n.3,0\n", {}, 2, "column 'time' looks like"),
        ("frame,x\n0,1\n25,1\n50,0\n75,0\n", {}, 3, "one frame in 25"),
        ("frame,x\n0,1\n1,1\n3,0\n4,0\n", {}, 4, "frame 3 follows frame 1"),
        ("frame,x\n0,1\n2,1\n1,0\n3,0\n", {}, 4, "frame 1 follows frame 2"),
        ("frame,x\n7,1\n8,1\n9,0\n10,0\n", {}, 2, "begin at frame 7"),
        ("1,0\n1\n1,0\n1,0\n", {}, 2, "1 cell, where most have 2"),
        ("speed\n0,5\n0,5\n1,5\n1,5\n", {}, 1, "Decimal commas need"),
        ("p,q\n1,0\n1,\n1,0\n1,0\n", {}, 3, "'' in column 'q' is not a number"),
        ("p,q\n-,m/s\n1,0\n1,0\n1,0\n1,0\n", {}, 2, "'-' in column 'p' is not a number"),
        ("frame,x\n#REF!,a\n1,a\n2,b\n3,b\n", {"tolerance": 1}, 2, "'#REF!' in column 'frame'"),
        ("1\n1\nl\n1\n", {}, 3, "the label 'l' stands among"),
        ("1\n1\n-1\n1\n", {}, 3, "-1 cannot be a class id"),
        ("1,0\n1,inf\n1,0\n1,0\n", {}, 2, "too large"),
        ("a\na\nb\nb\n", {"classes": ["a"]}, 3, "'b' is not among"),
        ("p,q\n1,0\n", {"columns": "r"}, None, r"no single column 'r' among its columns \(p, q\)"),
        ("", {}, None, "no rows"),
        (npy(np.array([{}] * 4)), {}, None, "not unpickled"),
        (npy(np.zeros(4))[:-3], {}, None, "cannot be read as an array"),
        (npy(np.zeros((4, 2, 2))), {}, None, r"shape \[4, 2, 2\]"),
    ],
)
def test_refusals(tmp_path, content, options, line, message):
    with pytest.raises(AnnotationError, match=message) as caught:
        loaded(tmp_path, content, **options)
    assert caught.value.path.startswith(str(tmp_path / "a."))
    assert caught.value.line == line
    assert caught.value.remedy


def test_files_must_agree_and_exist(tmp_path):
    with pytest.raises(AnnotationError, match="no such folder"):
        labels.per_frame(tmp_path / "missing")
    with pytest.raises(AnnotationError, match="no label files"):
        labels.per_frame(tmp_path)
    (tmp_path / "a.csv").write_text("p,q\n1,0\n")
    (tmp_path / "b.csv").write_text("p,r\n1,0\n")
    with pytest.raises(AnnotationError, match=r"b.csv: its columns \(p, r\)"):
        labels.per_frame(tmp_path)


def test_runs_are_segments_and_subfolders_are_paths(tmp_path):
    for folder, text in (("x", "0\n0\n0\n1\n"), ("y", "2\n")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.txt").write_text(text)
    root = {"x/a.mp4": steady(4), "y/a.mp4": steady(1)}
    dataset = Imagined(root, 2, labels=labels.per_frame(tmp_path), within_segments=True)
    assert list(dataset) == [([0, 1], 0), ([2, 2], 0), ([3, 3], 1), ([0, 0], 2)]


def test_breakfast(data):
    folder = data / "annotations/breakfast"
    ids = dict(line.split()[::-1] for line in (folder / "mapping.txt").read_text().splitlines())
    rows = {path.name: path.read_text().split() for path in sorted(folder.glob("P*"))}
    root = {f"{name}.avi": steady(len(own), 15) for name, own in rows.items()}
    every = [name for own in rows.values() for name in own]
    for classes in (folder / "mapping.txt", None):
        table = labels.per_frame(folder, classes=classes)
        dataset = Imagined(root, 64, labels=table, target="frame")
        assert dataset.classes == (list(ids) if classes else sorted(set(every)))
        found = [dataset.classes[i] for clip in targets_of(dataset) for i in clip if i != -100]
        assert found == every
        assert dataset.class_counts().tolist() == list(map(every.count, dataset.classes))


def test_cholec80(data, tmp_path):
    path = shutil.copy(data / "annotations/cholec80/video80-tool.txt", tmp_path)
    with open(path, newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t")
    with pytest.raises(AnnotationError, match="a row for one frame in 25"):
        labels.per_frame(tmp_path)
    table = labels.per_frame(tmp_path, rate=1, suffix="-tool.txt")
    root = {"video80.mp4": steady(int(rows[-1][0]) + 1, 25)}
    dataset = Imagined(root, len(rows), 25, labels=table, target="frame")
    assert dataset.classes == header[1:]
    assert dataset[0][0] == [int(row[0]) for row in rows]
    assert targets_of(dataset) == [[list(map(float, row[1:])) for row in rows]]


def test_whole_floats_are_class_ids_where_several_classes_are_named():
    table = labels.per_frame({"a": np.array([0.0, 2.0, 2.0])}, classes=["x", "y", "z"])
    dataset = Imagined({"a.mp4": steady(3)}, 3, labels=table, target="frame")
    assert (dataset[0][1].tolist(), dataset.classes) == ([0, 2, 2], ["x", "y", "z"])
