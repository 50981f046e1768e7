import csv
import datetime
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.datasets.video.clip_helpers import Imagined, steady, targets_of
from torchdali import AnnotationError, labels

FRAME = pd.DataFrame(
    {
        "Clip Name": ["a/x.mp4", "b, y.mp4", "a/x.mp4"],
        "note": ['say "hi"\nand go', "", "#1"],
        "from": [0.5, 61.25, 3723.45],
        "to": [2, 62.5, 3724],
        "what": ["run", "sit; down", "run"],
    }
)
NAMES = {"video": "clip_name", "label": "WHAT", "start": "from", "end": "to"}
ROWS = list(FRAME[["Clip Name", "from", "to", "what"]].itertuples(index=False, name=None))
CLOCKS = FRAME.assign(**{"from": ["00:00:00.50", "01:01.25", "1:02:03,45"]})
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "german.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "spaces.txt": lambda path: FRAME.to_csv(path, sep=" ", index=False, quoting=csv.QUOTE_ALL),
    "clocks.csv": lambda path: CLOCKS.to_csv(path, lineterminator="\r\n"),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=1),
    "columns.json": lambda path: FRAME.to_json(path),
    "wrapped.json": lambda path: FRAME.to_json(path, orient="table"),
    "lists.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "a.jsonl": lambda path: CLOCKS.to_json(path, orient="records", lines=True),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = labels.table(tmp_path / name, **NAMES)
    assert (table.rows(), table.classes) == (ROWS, ["run", "sit; down"])


def test_python_objects():
    deltas = FRAME.assign(to=pd.to_timedelta(FRAME["to"], "s"))
    times = FRAME.assign(to=[datetime.time(0, 0, 2), datetime.time(0, 1, 2, 500_000), 3724])
    for source in (FRAME, deltas, times, FRAME.to_dict("list"), iter(FRAME.to_dict("records"))):
        assert labels.table(source, **NAMES).rows() == ROWS
    assert labels.table(FRAME, 0, 4, 2, 3).rows() == labels.table(ROWS, 0, 3, 1, 2).rows() == ROWS


def read(tmp_path, text, *columns, name="t.csv", **options):
    (tmp_path / name).write_text(text)
    return labels.table(tmp_path / name, *columns, **options)


@pytest.mark.parametrize(
    "options, frames",
    [
        ({}, [2, 3]),
        ({"inclusive": True}, [2, 3, 4]),
        ({"one_based": True}, [1, 2]),
        ({"one_based": True, "inclusive": True}, [1, 2, 3]),
        ({"one_based": True, "inclusive": True, "rate": 5}, [2, 3, 4, 5, 6, 7]),
    ],
)
def test_frames_as_people_count_them(tmp_path, options, frames):
    table = read(tmp_path, "video,start,end,label\na,2,4,x\n", unit="frames", **options)
    (target,) = targets_of(Imagined({"a.mp4": steady(10)}, 10, labels=table, target="frame"))
    assert np.flatnonzero(np.array(target) == 0).tolist() == frames


@pytest.mark.parametrize("header", ["", "Labels of 2024\n", "file class\n", "path kind\n"])
def test_columns_by_position(tmp_path, header):
    table = read(tmp_path, f"{header}my cat.mp4 3\n#1.avi 0\n", 0, 1)
    assert table.rows() == [("my cat.mp4", 0, None, 3), ("#1.avi", 0, None, 0)]


def test_a_doubtful_first_row_by_position(tmp_path):
    rows = [("a1", 0, None, "step"), ("b2", 0, None, "run")]
    assert read(tmp_path, "a1,step\nb2,run\n", 0, 1).rows() == rows
    for top in ("clip,what", "0,1"):
        with pytest.raises(AnnotationError, match=r"line 1: .* may be a header or a row"):
            read(tmp_path, f"{top}\na1,step\nb2,run\n", 0, 1)
        assert read(tmp_path, f"{top}\na1,step\nb2,run\n", 0, 1, header=True).rows() == rows
    assert len(read(tmp_path, "intro,hop\nb2,run\n", 0, 1, header=False).rows()) == 2
    for top in ("v,what,from,to", "0,1,2,3"):
        table = read(tmp_path, f"{top}\na,x,1,2\n", 0, 1, 2, 3, header=True)
        assert table.rows() == [("a", 1, 2, "x")]
    with pytest.raises(AnnotationError, match=r"line 1: .* is not a row"):
        read(tmp_path, "intro,run,0,\nb,run,1,2\n", 0, 1, 2, 3)
    with pytest.raises(AnnotationError, match=r"line 2: .* a row or a comment"):
        read(tmp_path, "run,a.mp4\n#sit,b.mp4\n", 1, 0)


@pytest.mark.parametrize(
    "text",
    [
        "video label\nlabel,video\nx,2023.01.05\n",
        "# video,label\nlabel,video\nx,2023.01.05\n",
        "# label,video\nx,2023.01.05\n",
        "label,video\nLabel,VIDEO\nx,2023.01.05\n",
    ],
)
def test_other_lines_that_name_the_columns(tmp_path, text):
    assert read(tmp_path, text).rows() == [("2023.01.05", 0, None, "x")]


def test_a_key_that_comes_late_is_not_overlooked():
    rows = [{"video": f"v{number}", "label": 0} for number in range(200)]
    with pytest.raises(AnnotationError, match="in entry 1, there is no 'start'"):
        labels.table([*rows, {"video": "a", "label": 1, "start": 1, "end": 2}])


def test_whole_videos_and_several_classes():
    rows = [{"video": 7, "label": ["b", "a"]}, {"video": 8.0, "label": []}]
    videos = {"7.mp4": steady(2), "8.mp4": steady(2)}
    table = labels.table(rows)
    assert table.rows() == [("7", 0, None, ["b", "a"]), ("8", 0, None, [])]
    clips = Imagined(videos, 2, labels=table, sampling="random")
    assert targets_of(clips) == [[1, 1], [0, 0]] and clips.class_counts().tolist() == [1, 1]
    overlapping = [
        {"video": 7, "label": ["a"], "end": 0.1},
        {"video": 7, "label": ["b"], "end": None},
    ]
    frames = Imagined(
        {"7.mp4": steady(2)}, 2, labels=labels.table(overlapping, start=None), target="multihot"
    )
    assert targets_of(frames) == [[[1, 1], [0, 1]]] and frames.class_counts().tolist() == [1, 2]


def test_a_video_that_is_listed_twice_loses_neither_label():
    with pytest.warns(UserWarning, match="1 of 2 videos have different classes"):
        table = labels.table({"video": ["a", "b", "a"], "label": ["x", "y", "z"]})
    assert Imagined({"a": steady(2), "b": steady(2)}, 2, labels=table).targets == [0, 2, 1]
    frames = Imagined({"a": steady(2), "b": steady(2)}, 2, labels=table, target="frame")
    assert targets_of(frames) == [[0, 0], [2, 2], [1, 1]]
    assert frames.class_counts().tolist() == [2, 2, 2]
    table = labels.table({"video": ["a", "b", "a"], "label": [0, -1, 0]}, ignore=-1)
    assert Imagined({"a": steady(2), "b": steady(2)}, 2, labels=table).targets == [0, 0, -100]


def test_a_test_set_gives_clips_without_labels():
    table = labels.table({"video": ["a"], "start": [0.1], "end": [0.3]}, label=None)
    dataset = Imagined({"a": steady(5)}, 2, labels=table, within_segments=True)
    assert list(dataset) == [([1, 2], -100)]


def test_times_can_be_left_unused():
    rows = {"video": ["a"], "start": [417], "end": [427], "label": ["x"]}
    assert labels.table(rows, start=None, end=None).rows() == [("a", 0, None, "x")]


def test_warnings_point_at_the_callers_line():
    with pytest.warns(UserWarning, match="reversed") as caught:
        labels.table({"video": ["a", "a"], "start": [1, 3], "end": [2, 2], "label": [0, 0]})
    assert caught[0].filename == __file__


def test_spellings_of_one_class():
    assert labels.table({"video": ["a", "b"], "label": ["café", "cafe\u0301"]}).classes == ["café"]
    rows = {"video": ["a", "b", "c"], "label": ["e\u0301té", "f", "été"]}
    assert labels.table({key: own[:2] for key, own in rows.items()}).classes == ["e\u0301té", "f"]
    table = labels.table(rows, classes=["f", "e\u0301té"])
    assert table.label.tolist() == [1, 0, 1]
    with pytest.raises(AnnotationError, match=r"letter case or a full stop \(Run, run\)"):
        labels.table({"video": ["a", "b"], "label": ["run", "Run"]})


HEAD = "video;start;end;label\n"


@pytest.mark.parametrize(
    "text, options, line, cause",
    [
        (
            "title\n\nfile;label\na;x\n",
            {},
            3,
            r"no column 'video' among its columns \(file, label\)",
        ),
        ("video,Label,LABEL\na,x,y\n", {}, 1, "2 columns are named 'Label'"),
        ("video,start,end,label\na,1,5,2,5,x\n", {}, 2, "6 cells, and the header has 4"),
        (HEAD + "a;1;2;x\n\nb;1;2\n", {}, 4, "3 cells"),
        (HEAD + 'a;1;2;"x\nb;1;2;y\n', {}, 2, "cannot be read"),
        (HEAD + "a;1;2;x\nb;;2;x\n", {}, 3, "the start '' is not a time"),
        (HEAD + "a;nan;2;x\n", {}, 2, "the start 'nan' is not a time"),
        (HEAD + "a;1_0;20;x\n", {}, 2, "'1_0' is not a time"),
        (HEAD + "a;00:00:01:12;20;x\n", {}, 2, "is not a time"),
        (HEAD + "a;00:61:00;20;x\n", {}, 2, "is not a time"),
        (HEAD + "a;1.5;2;x\na;1,5;2;x\n", {}, 3, "may be a decimal one, or may divide thousands"),
        (HEAD + "a;1;900;x\na;2;1,250;x\n", {}, 3, "'1,250' may be"),
        (HEAD + "a;1;2.000;x\n", {"unit": "frames"}, 2, "'2.000' may be"),
        (HEAD + "a;1.5;2;x\n", {"unit": "frames"}, 2, "not a whole number"),
        (HEAD + "a;0;2;x\n", {"unit": "frames", "one_based": True}, 2, "from 1 up"),
        (HEAD + "a;0;2;x\n#NAME?;0;2;x\n", {}, 3, "'#NAME\\?' is not a video's name"),
        (HEAD + "1.23E+11;0;2;x\n", {}, 2, "is not a video's name"),
        (HEAD + "a;0;2;x\n;0;2;x\n", {}, 3, "'' is not a video's name"),
        (HEAD + "a;0;2;x\nb;0;2;#REF!\n", {}, 3, "the label is #REF!"),
        (HEAD + "a;0;2;\n", {}, 2, "neither a class name"),
        (HEAD + "a;0;2;x\n", {"classes": ["y"]}, 2, "not among the 1 class"),
        ("video,start,stop,label\na,1,2,x\n", {}, None, "no column 'end'"),
        ("video,start_time,end_time,label\na,1,2,x\n", {}, None, "no column 'start'"),
        ("video,a,b,label\na,1,2,x\n", {"unit": "frames"}, None, "no column 'start'"),
        ("label,video\nx,a\n#y,b\n", {}, 3, "may be a row or a comment"),
        (HEAD + "1.234.567;0;2;x\n", {}, 2, "is not a video's name"),
        (HEAD + "a;0;" + "1" * 100_000 + "x;x\n", {}, 2, "is not a time"),
        (HEAD, {}, 1, "only a header"),
        ("", {}, None, "is empty"),
        ('{"video": "a", "label": 1}\n\n{"video": "b"}\n', {}, 3, "there is no 'label'"),
        ('{"video": "a", "label": 1}\n{"video": \n', {}, 2, "not valid JSON"),
        ('[{"video": "a", "label": 1}, 7]', {}, None, "in entry 2, '7' is not a row"),
        ('{"video": ["a", "b"], "label": [1]}', {}, None, "1 and 2 values"),
        ("[" * 100_000, {}, None, "this JSON cannot be read"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_ambiguous_names_its_line(tmp_path, text, options, line, cause):
    with pytest.raises(AnnotationError, match=cause) as caught:
        read(tmp_path, text, **options)
    error = caught.value
    assert (error.path, error.line, bool(error.remedy)) == (str(tmp_path / "t.csv"), line, True)


def test_a_missing_value_in_a_frame_names_its_row():
    with pytest.raises(AnnotationError, match=r"in row 1 \(counted from 0\), the end nan"):
        labels.table(FRAME.assign(to=[2, None, 3]), **NAMES)


def test_a_pickle_is_never_opened(tmp_path):
    for name, cause in (("a.pkl", "never opened"), ("a.csv", "not a text file")):
        (tmp_path / name).write_bytes(pickle.dumps(FRAME))
        with pytest.raises(AnnotationError, match=cause):
            labels.table(tmp_path / name)


WORDS = st.text("ab é,;|\"'\t\\/-", min_size=1, max_size=6).map(lambda text: f"a{text}z")
HUNDREDTHS = st.integers(0, 10**7)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(WORDS, HUNDREDTHS, HUNDREDTHS, WORDS), min_size=1, max_size=5),
    st.sampled_from(",;|\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([".", ",", "clock"]),
    st.sampled_from(["", "Export of 2024\r\n\r\n", "sep=;\n"]),
)
def test_whatever_csv_writes_is_read_back(tmp_path_factory, rows, separator, encoding, mark, title):
    def spelled(time):
        seconds = f"{time // 100}{mark}{time % 100:02}"
        clock = f"{time // 360_000:02}:{time // 6000 % 60:02}:{time % 6000 / 100:05.2f}"
        return clock if mark == "clock" else seconds

    writer = csv.writer(text := io.StringIO(), delimiter=separator)
    writer.writerow(["Video", "START", "End ", "label"])
    writer.writerows((v, spelled(at), spelled(at + more + 1), label) for v, at, more, label in rows)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes((title + text.getvalue()).encode(encoding))
    assert labels.table(path).rows() == [
        (video, pytest.approx(at / 100), pytest.approx((at + more + 1) / 100), label)
        for video, at, more, label in rows
    ]
