import csv
import math
from collections import Counter, namedtuple
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.datasets.video.clip_helpers import Imagined, _Catalog, clips_of, steady, targets_of
from torchdali import labels
from torchdali.core.errors import AnnotationError

TEN = {"a.mp4": steady(10)}
CLASSES = ["none", "x", "y", "z"]


def holding(rows, video, frame):
    return [row for row in rows if row[0] == video and row[1] <= frame < row[2]]


def class_of(rows, video, frame, background):
    """The segment that starts last, then the shortest, then the last one given."""
    held = holding(rows, video, frame)
    if any(row[3] == "unsure" for row in held):
        return -100
    if not held:
        return 0 if background else -100
    return CLASSES.index(max(reversed(held), key=lambda row: (row[1], -row[2]))[3])


def hot(rows, video, frame, background):
    names = {row[3] for row in holding(rows, video, frame)} or {background}
    return [float(name in names and "unsure" not in names) for name in CLASSES]


@pytest.mark.filterwarnings(r"ignore:\d+ of \d+ ")
@settings(max_examples=120)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.integers(0, 50).map(lambda half: half / 2),
            st.integers(0, 60).map(lambda half: half / 2),
            st.sampled_from(["x", "y", "z", "x", "y", "z", "unsure"]),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([None, "none"]),
    st.sampled_from(["sliding", "centered"]),
    st.sampled_from(["edge", "zeros", "loop"]),
    st.sampled_from([None, 7]),
    st.booleans(),
)
def test_targets_against_plain_loops(rows, background, sampling, pad, fps, in_seconds):
    if not in_seconds:
        rows = [(video, math.ceil(start), math.ceil(end), name) for video, start, end, name in rows]
    rows = [(video, *sorted(edges), name) for video, *edges, name in rows]
    rows = [*[("a", 21, 22, "x")] * len(rows), *rows]  # since most rows have to fit their video
    scale = 30 if in_seconds else 1
    given_rows = [(video, start / scale, end / scale, name) for video, start, end, name in rows]
    unit = "seconds" if in_seconds else "frames"
    table = labels.segments(
        given_rows, unit, classes=CLASSES, background=background, ignore="unsure"
    )
    sizes = {"a": 22, "b": 9}
    root = {f"{name}.mp4": steady(size, 30) for name, size in sizes.items()}
    options = {"fps": fps, "sampling": sampling, "pad": pad, "labels": table, "info": True}
    datasets = [Imagined(root, 4, 2, 3, target=t, **options) for t in ("clip", "frame", "multihot")]

    for (_, one, info), (_, each, _), (_, many, _) in zip(*datasets, strict=True):
        video, valid = info["path"][-5], info["valid"].tolist()
        frames = info["frame_index"][info["valid"]].tolist()
        ids = [class_of(rows, video, frame, background) for frame in frames]
        assert each[valid].tolist() == ids
        assert (each[~info["valid"]] == -100).all()
        assert many[valid].tolist() == [hot(rows, video, frame, background) for frame in frames]
        assert not many[~info["valid"]].any()
        assert info["labelled"].tolist() == (each >= 0).tolist()
        assert one == (each[2] if valid[2] else ids[-1])
        assert (each.dtype, many.dtype, type(one)) == (torch.int64, torch.float32, int)

    for dataset in datasets:
        assert [np.asarray(target).tolist() for target in dataset.targets] == targets_of(dataset)
    every = [(path[-5], frame) for path in datasets[0].paths for frame in range(sizes[path[-5]])]
    frames = Counter(class_of(rows, *where, background) for where in every)
    assert [dataset.class_counts().tolist() for dataset in datasets] == [
        [datasets[0].targets.count(number) for number in range(4)],
        [frames[number] for number in range(4)],
        np.sum([hot(rows, *where, background) for where in every], axis=0).tolist(),
    ]


def test_many_overlapping_segments_in_one_video():
    random = np.random.default_rng(0)
    starts, lengths = random.integers(0, 600, 300).tolist(), random.geometric(0.2, 300).tolist()
    rows = [("a", at, at + n, "xyz"[at % 3]) for at, n in zip(starts, lengths, strict=True)]
    rows.append(("a", 5, 400, "x"))
    table = labels.segments(rows, "frames", classes=CLASSES)
    dataset = Imagined({"a.mp4": steady(600)}, 8, labels=table, target="frame")
    expected = [class_of(rows, "a", frame, None) for frame in range(600)]
    assert np.ravel(targets_of(dataset)).tolist() == expected
    assert dataset.class_counts().tolist() == [expected.count(number) for number in range(4)]


@pytest.mark.filterwarnings(r"ignore:\d+ of \d+ ")
@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(0, 19), st.integers(1, 12), st.sampled_from([*"xyz", "unsure"])),
        min_size=1,
        max_size=9,
    ),
    st.sampled_from([None, "none"]),
    st.sampled_from(["frame", "multihot"]),
)
def test_class_counts_of_overlapping_segments_that_each_give_a_clip(cuts, background, target):
    rows = [("a", start, start + length, name) for start, length, name in [*cuts, (3, 2, "x")]]
    table = labels.segments(rows, "frames", classes=CLASSES, background=background, ignore="unsure")
    options = {"labels": table, "target": target, "within_segments": True}
    dataset = Imagined({"a.mp4": steady(20)}, 20, **options)
    each = torch.cat([target for _, target in dataset])
    expected = each.sum(0) if target == "multihot" else each[each >= 0].bincount(minlength=4)
    assert dataset.class_counts().tolist() == expected.tolist()


def test_one_long_segment_over_thousands_of_short_ones():
    rows = [("a", 0, 9000, "x"), *(("a", at, at + 2, "y") for at in range(1, 9000, 3))]
    dataset = Imagined({"a.mp4": steady(9000)}, 6, labels=labels.segments(rows, "frames"))
    frames = Imagined(
        {"a.mp4": steady(9000)}, 6, labels=labels.segments(rows, "frames"), target="frame"
    )
    assert set(dataset.targets) == {0}
    assert targets_of(frames) == [[0, 1, 1, 0, 1, 1]] * 1500
    assert frames.class_counts().tolist() == [3000, 6000]


def test_a_table_in_the_wrong_unit_is_refused():
    rows = [("a", 0, 3, "x"), ("a", 3, 6, "y"), ("a", 6, 9, "x")]
    with pytest.raises(AnnotationError, match=r"(?s)2 of 3 segments lie outside.*are in seconds"):
        Imagined(TEN, 2, labels=labels.segments(rows))


def test_borders_on_timestamps_that_were_rounded_to_milliseconds():
    stamps = [round(frame / 30, 3) for frame in range(61)]
    table = labels.segments([("a", i / 30, (i + 1) / 30, i) for i in range(60)])
    dataset = Imagined({"a.mkv": stamps}, 60, labels=table, target="frame")
    assert targets_of(dataset) == [list(range(60))]


def test_borders_near_exact_timestamps_get_no_such_margin():
    table = labels.segments([("a", 0.1004, 0.3004, 1)])
    dataset = Imagined(TEN, 5, sampling="sliding", labels=table, target="frame")
    assert targets_of(dataset)[0] == [-100, -100, 1, 1, -100]


def test_a_dropped_frame_does_not_make_timestamps_inexact():
    table = labels.segments([("a", 0.0405, 0.1605, 1)])
    dataset = Imagined({"a.avi": [0, 0.04, 0.08, 0.16, 0.2, 0.24]}, 5, labels=table, target="frame")
    assert targets_of(dataset) == [[-100, -100, 1, 1, -100]]


@pytest.mark.parametrize("rate", [25, 30, Fraction(30000, 1001)])
@pytest.mark.parametrize("fps", [None, 10, 30])
def test_a_constant_rate_needs_no_timestamps_and_gives_the_same_clips(monkeypatch, rate, fps):
    stamps = steady(200, rate)
    times = np.random.default_rng(0).choice([*map(float, stamps), *np.arange(140) / 20], (80, 2))
    rows = [("a", min(pair), max(pair) + 0.2, at) for at, pair in enumerate(times) if min(pair) < 6]
    options = {"labels": labels.segments(rows), "within_segments": True, "fps": fps}
    with monkeypatch.context() as patch:
        patch.delattr(_Catalog, "timestamps")
        fast = Imagined({"a.mp4": stamps}, 8, target="frame", **options)
    stamps[1] += Fraction(1, 10**12)
    slow = Imagined({"a.mp4": stamps}, 8, target="frame", **options)
    assert clips_of(fast) == clips_of(slow)
    assert targets_of(fast) == targets_of(slow)


def test_named_columns_are_never_taken_for_each_other():
    def targets(names, *cells):
        table = labels.segments([namedtuple("Row", names)(*cells)], "frames")
        return targets_of(Imagined(TEN, 4, labels=table, target="frame"))[0]

    assert targets("video label start end note", "a", 0, 1, 3, "") == [-100, 0, 0, -100]
    assert targets("video_id start_frame stop verb", "a", 1, 3, 0) == [-100, 0, 0, -100]
    with pytest.raises(AnnotationError, match="in that order or under those names"):
        targets("video_id verb start_frame end_frame", "a", 0, 1, 3)


def test_clips_within_segments():
    table = labels.segments([("a", 0.5, 99, "y"), ("a", 0.1, 0.4, "x"), ("a", 0.6, 0.8, "x")])
    dataset = Imagined(TEN, 2, labels=table, within_segments=True)
    assert clips_of(dataset) == [[1, 2], [3, 3], [5, 6], [7, 8], [9, 9], [6, 7]]
    assert targets_of(dataset) == dataset.targets == [0, 0, 1, 1, 1, 0]
    halved = Imagined(TEN, 3, fps=5, pad="zeros", labels=table, within_segments=True)
    assert clips_of(halved) == [[1, 3, -1], [5, 7, 9], [6, -1, -1]]
    drawn = Imagined(TEN, 2, sampling="random", labels=table, within_segments=True)
    assert drawn.targets == [0, 1, 0]
    torch.manual_seed(0)
    assert {tuple(drawn[0][0]) for _ in range(40)} == {(1, 2), (2, 3)}


def test_drawn_clips_that_cross_borders_have_no_fixed_targets():
    table = labels.segments([("a", 0, 0.3, "x"), ("a", 0.3, None, "y")])
    dataset = Imagined(TEN, 2, sampling="random", labels=table)
    with pytest.raises(AttributeError, match="drawn anew"):
        _ = dataset.targets
    assert dataset.class_counts().tolist() == [3, 7]


def test_useless_segments_are_dropped_and_counted():
    rows = [("a", 0.2, 0.2, 0), ("a", 0.5, 0.1, 0), ("a", 1, 2, 0), ("a", 0.41, 0.42, 0)]
    with pytest.warns(UserWarning, match=r"2 of 5 segments .* empty or reversed.*a \[0.5, 0.1\)"):
        table = labels.segments([*rows, ("a", -1, 0.2, 1)])
    with pytest.warns(UserWarning) as caught:
        dataset = Imagined(TEN, 2, labels=table, within_segments=True)
    outside, frameless = (str(warning.message) for warning in caught)
    assert outside.startswith("1 of 3 segments of labels.segments lie outside their video")
    assert frameless.startswith("1 of 2 segments hold no frame")
    assert list(dataset) == [([0, 1], 1)]


@pytest.mark.parametrize(
    ("given_labels", "options", "classes", "ids"),
    [
        (["b", "a"], {}, ["a", "b"], [1, 0]),
        (["b", "a"], {"background": "z"}, ["z", "a", "b"], [2, 1]),
        (["b", "a"], {"classes": {"a": 2, "b": 0, "c": 1}}, ["b", "c", "a"], [0, 2]),
        ([np.int64(2), "0"], {}, [0, 1, 2], [2, 0]),
        ([torch.tensor(1), 0.0], {"classes": ["p", "q"]}, ["p", "q"], [1, 0]),
        ([1, 2], {"classes": [1, 2]}, [1, 2], [0, 1]),
        ([-1, 1], {"ignore": -1}, [0, 1], [-100, 1]),
    ],
)
def test_class_ids(given_labels, options, classes, ids):
    rows = [("a", 5 * at, 5 * at + 5, label) for at, label in enumerate(given_labels)]
    dataset = Imagined(TEN, 5, labels=labels.segments(rows, "frames", **options))
    assert (dataset.classes, dataset.targets) == (classes, ids)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (("a", 0, 1), {}, r"rows\[1\].*is not \(video, start, end, label\)"),
        (("video", "start", "end", "label"), {}, "leave out any header"),
        (("a", math.nan, 1, "x"), {}, "not a number"),
        (("a", 0, 1.5, "x"), {"unit": "frames"}, "1.5 is not a frame number"),
        (("a", 0, 1, None), {}, "neither a class name nor a whole number"),
        (("a", 0, 1, 0.5), {}, "neither a class name nor a whole number"),
        (("a", 0, 1, 3), {}, "names or numbers throughout"),
        (("a", 0, 1, "w"), {"classes": ["x"]}, r"rows\[1\].*'w' is not among the 1 class\b"),
    ],
)
def test_bad_rows(row, options, message):
    with pytest.raises(AnnotationError, match=message):
        labels.segments([("a", 0, 1, "x"), row], **options)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"csv\.reader"):
        labels.segments("labels.csv")
    with pytest.raises(ValueError, match="'seconds', 'frames'"):
        labels.segments([("a", 0, 1, "x")], "ms")
    with pytest.raises(ValueError, match="background='y' is not among"):
        labels.segments([("a", 0, 1, "x")], classes=["x"], background="y")
    with pytest.raises(AnnotationError, match="ignore=-1"):
        labels.segments([("a", 0, 1, -1)])


@pytest.mark.filterwarnings(r"ignore:\d+ of [\d,]+ segments")
def test_charades(data):
    with open(data / "annotations/charades/Charades_v1_train.csv", newline="") as file:
        videos = [row for row in csv.DictReader(file) if row["actions"]][:60]
    actions = {row["id"]: [one.split() for one in row["actions"].split(";")] for row in videos}
    rows = [(name, start, end, c) for name, own in actions.items() for c, start, end in own]
    root = {f"{row['id']}.mp4": steady(int(float(row["length"]) * 24), 24) for row in videos}
    options = {"sampling": "segments", "target": "multihot", "info": True}
    dataset = Imagined(root, 25, labels=labels.segments(rows), **options)
    assert len(dataset) == 60
    for frames, target, info in dataset:
        own = actions[info["path"][8:-4]]
        for frame, row in zip(frames, target, strict=True):
            expected = {c for c, a, b in own if Fraction(a) * 24 <= frame < Fraction(b) * 24}
            assert {dataset.classes[number] for number in row.nonzero()} == expected
