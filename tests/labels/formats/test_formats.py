"""The published formats on files of our own: as people save them, and with their faults."""

import json
import re

import pytest

from tests.datasets.video.clip_helpers import Imagined, steady, targets_of
from torchdali import AnnotationError, labels

CLASSES = ["sit", "air drumming", "Moving it, slowly"]
# A file's name, its rows with bars between the cells, their separator, its reader and its table.
FORMATS = {
    "kinetics": (
        "k.csv",
        ["label|youtube_id|time_start|time_end", "air drumming|-a_1|7|17", "sit|b|0|10"],
        ",",
        lambda path: labels.kinetics(path, CLASSES),
        [("-a_1_000007_000017", 0, None, "air drumming"), ("b_000000_000010", 0, None, "sit")],
    ),
    "ucf101": (
        "trainlist01.txt",
        ["Run/v_a.avi|2", "Hop/v_b.avi|1"],
        " ",
        lambda path: labels.ucf101(path, ["Hop", "Run"]),
        [("Run/v_a.avi", 0, None, "Run"), ("Hop/v_b.avi", 0, None, "Hop")],
    ),
    "hmdb51": (
        "clap_test_split1.txt",
        ["#20_(a)!.avi|1", "b.avi|2", "c_&_d.avi|1"],
        " ",
        lambda path: labels.hmdb51(path.parent),
        [("clap/#20_(a)!.avi", 0, None, "clap"), ("clap/c_&_d.avi", 0, None, "clap")],
    ),
    "jester": (
        "train.csv",
        ["12|air drumming", "7|Moving it, slowly"],
        ";",
        lambda path: labels.jester(path, CLASSES),
        [("12", 0, None, "air drumming"), ("7", 0, None, "Moving it, slowly")],
    ),
    "mmaction": (
        "list.txt",
        ["a/x|2|30|1", "a/y|0|9|0"],
        " ",
        lambda path: labels.mmaction(path, "rawframe_offset", CLASSES),
        [("a/x", 2, 32, "air drumming"), ("a/y", 0, 9, "sit")],
    ),
    "epic_kitchens": (
        "e.csv",
        ["video_id|start_timestamp|stop_timestamp|verb_class", "P1|00:01:01.50|01:00:00.25|2"],
        ",",
        lambda path: labels.epic_kitchens(path, verb_classes=CLASSES),
        [("P1", 61.5, 3600.25, "Moving it, slowly")],
    ),
    "thumos": (
        "sit_val.txt",
        ["video_1|1.5|2.25", "video_2|3.0|4.0"],
        "  ",
        lambda path: labels.thumos(path.parent, classes=CLASSES),
        [("video_1", 1.5, 2.25, "sit"), ("video_2", 3, 4, "sit")],
    ),
    "charades": (
        "c.csv",
        ["id|actions|length", 'A|"c002 1.5 2.25;c000 0.0 9.0"|5.0', "B||3.0"],
        ",",
        lambda path: labels.charades(path, CLASSES),
        [("A", 1.5, 2.25, "Moving it, slowly"), ("A", 0, 9, "sit")],
    ),
    "ava": (
        "a.csv",
        ["f|0902|0.125|0.0|0.5|1.000|2|7", "f|0902|0.125|0.0|0.5|1.000|1|7"],
        ",",
        lambda path: labels.ava(path, CLASSES),
        [("f", 2, 2, [((0.125, 0, 0.5, 1), CLASSES[:2], 7)])],
    ),
}


def joined(rows, separator, end="\n"):
    return "".join(row.replace("|", separator) + end for row in rows)


def quoted(rows):
    return ['"' + row.replace('"', "").replace("|", '"|"') + '"' for row in rows]


def with_upper_header(rows):
    has_one = re.fullmatch("[a-z_|]+", rows[0])
    return [rows[0].upper(), *rows[1:]] if has_one else ["VIDEO|LABEL", *rows]


FORMS = {
    "plain": joined,
    "tabs": lambda rows, _: joined(rows, "\t"),
    "semicolons": lambda rows, _: joined(rows, ";"),
    "commas and spaces": lambda rows, _: joined(quoted(rows), ", "),
    "crlf": lambda rows, own: joined(rows, own, "\r\n"),
    "bom": lambda rows, own: joined(rows, own).encode("utf-8-sig"),
    "utf-16": lambda rows, _: joined(rows, "\t", "\r\n").encode("utf-16"),
    "blank rows": lambda rows, own: joined(["", *rows[:1], "|||", " ", *rows[1:], "||"], own),
    "title": lambda rows, own: joined(["Labels of 2024", "Made on|2024-05-01", "", *rows], own),
    "comments": lambda rows, own: joined(["# note", *rows[:1], "# 1 2", *rows[1:]], own),
    "last separator": lambda rows, own: joined(rows, own, f"{own}\n"),
    "upper header": lambda rows, own: joined(with_upper_header(rows), own),
    "decimal commas": lambda rows, _: re.sub(r"(\d)\.(\d)", r"\1,\2", joined(rows, ";")),
    "backslashes": lambda rows, own: joined(rows, own).replace("/", "\\"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("reader", FORMATS)
def test_files_as_people_save_them(tmp_path, reader, form):
    name, rows, separator, read, expected = FORMATS[reader]
    content = FORMS[form](rows, separator)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read(tmp_path / name).rows()
    assert [(video.replace("\\", "/"), *rest) for video, *rest in found] == expected


@pytest.mark.parametrize("reader", FORMATS)
def test_a_damaged_row_is_never_passed_over(tmp_path, reader):
    """Not even the first, which could be taken for a title."""
    name, rows, separator, read, _ = FORMATS[reader]
    for line, row in enumerate(rows, 1):
        for number in re.finditer(r"(?<![^|])[\d.:]+(?![^|])", row):
            if reader != "charades":  # whose lengths are not read
                damaged = [*rows[: line - 1], f"{row[: number.end()]}_{row[number.end() :]}"]
                (tmp_path / name).write_text(joined(damaged + rows[line:], separator))
                with pytest.raises(AnnotationError, match=f"{name}, line {line}: "):
                    read(tmp_path / name)
    for text in ("", "<html>Not found</html>"):
        (tmp_path / name).write_text(text)
        with pytest.raises(AnnotationError, match=name):
            read(tmp_path / name)


@pytest.mark.parametrize(
    "reader, text, line, cause",
    [
        ("ucf101", "Run/a.avi 2\nb.avi 1\n", 2, "has no folder"),
        ("hmdb51", "a.avi 1\nb.avi 3\n", 2, "not 0, 1 or 2"),
        ("jester", "ca. 1;sit\n2;sit\n", 1, "not a row"),
        ("jester", "#REF!;sit\n2;sit\n", 1, "not a row"),
        ("jester", "1;sit\n2\n", 2, "neither a class name"),
        ("jester", "1;sit\n2;run\n", 2, "not among the 3 classes"),
        ("thumos", "intro 1.5\nb 1 2\n", 1, "not a row"),
        ("hmdb51", "abseiling.gif 1\nb.avi 1\n", 1, "not a row"),
        ("mmaction", "x 5 1\n", 1, "not a row of this format"),
        ("charades", "id,actions\nA,c001 1\n", 2, "not an action"),
        ("charades", "id,actions\nA,\nB,c003 1 2\n", 3, "not among the 3 classes"),
        ("ava", "f,902,0,0,1,1,1,0\nf,902,10,20,90,80,1,0\n", 2, "is not a box"),
        ("ava", "f,902,0.5,0,0.2,1,1,0\n", 1, "is not a box"),
        ("ava", "f,902,0,0,1,1,1,0\nf,902,0,0\n", 2, "not whole"),
        ("ava", "f,902,0,0,1,1,1,0\nf,902,0,,1,1,1,0\n", 2, "the y1 '' is not"),
        ("ava", "f,902,0,0,1,1,1,0.98\n", 1, "the person '0.98'"),
        ("ava", "f,2,0,0,1,1,1,0\n", 1, "comes before the video"),
        (
            "epic_kitchens",
            "video_id,start_timestamp,stop_timestamp,noun_class\na,1,2,3",
            1,
            "verb_cl",
        ),
    ],
)
def test_faults(tmp_path, reader, text, line, cause):
    name, _, _, read, _ = FORMATS[reader]
    (tmp_path / name).write_text(text)
    with pytest.raises(AnnotationError, match=f"line {line}: .*{cause}"):
        read(tmp_path / name)


def test_mmaction_test_lists_have_no_labels(tmp_path):
    (tmp_path / "test.txt").write_text("a 2 -1\n")
    table = labels.mmaction(tmp_path / "test.txt", "rawframe")
    assert list(Imagined({"a": steady(3)}, 2, labels=table)) == [([0, 1], -100)]
    (tmp_path / "test.txt").write_text("a 2 -1\nb 2 0\n")
    table = labels.mmaction(tmp_path / "test.txt", "rawframe")
    assert Imagined({"a": steady(2), "b": steady(2)}, 2, labels=table).targets == [-100, 0]


def test_mmaction_with_spaces_and_ucf101s_class_list(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 Run\n2 Hop\n")
    (tmp_path / "list.txt").write_text("Labels of 2024\nair drumming/1a 30 1\nmy clip 9 0\n")
    table = labels.mmaction(tmp_path / "list.txt", "rawframe", tmp_path / "classInd.txt")
    assert table.rows() == [("air drumming/1a", 0, 30, "Hop"), ("my clip", 0, 9, "Run")]


def test_ucf101_checks_its_ids_against_the_class_list(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 Run\n2 Hop\n")
    (tmp_path / "train.txt").write_text("Run/a.avi 1\nHop/b.avi 1\n")
    with pytest.raises(AnnotationError, match="line 2: Hop has id 1, not 2"):
        labels.ucf101(tmp_path / "train.txt")
    (tmp_path / "classInd.txt").write_text("1 Run\n3 Hop\n")
    with pytest.raises(AnnotationError, match="line 2: it has 2 classes, with ids from 1 to 3"):
        labels.ucf101(tmp_path / "train.txt")


def test_kinetics_finds_its_cuts_under_either_name(tmp_path):
    name, rows, separator, read, _ = FORMATS["kinetics"]
    (path := tmp_path / name).write_text(joined(rows, separator))
    cuts = {"x/-a_1_000007_000017.mp4": steady(10, 1), "b.mp4": steady(10, 1), "other.mp4": [0, 1]}
    assert Imagined(cuts, 10, labels=read(path)).targets == [1, 0]
    uploads = {"-a_1.mp4": steady(100, 1), "b.mp4": steady(100, 1)}
    with pytest.raises(AnnotationError, match=r"not the cuts(.|\n)*trimmed=False"):
        Imagined(uploads, labels=read(path))
    dataset = Imagined(uploads, 10, labels=labels.kinetics(path, CLASSES, trimmed=False))
    assert list(dataset) == [(list(range(7, 17)), 1), (list(range(10)), 0)]


def test_activitynet_has_one_class_list_and_either_prefix(tmp_path):
    def video(subset, *names):
        return {"subset": subset, "annotations": [{"segment": [1, 2], "label": n} for n in names]}

    videos = {
        "a": video("Training.", "run"),
        "v_b": video("validation", "sit"),
        "c": {"subset": "testing"},
    }
    (path := tmp_path / "a.json").write_text(json.dumps({"database": videos}), "utf-16")
    files = dict.fromkeys(["v_a.mp4", "b.mkv", "v_c.mp4"], steady(3, 1))
    for subset, expected in (("train", [2, 0, 2]), ("VAL", [2, 1, 2]), ("test", [-100] * 3)):
        table = labels.activitynet(path, subset, background="none")
        assert targets_of(Imagined(files, 3, labels=table, target="frame")) == [expected]
        assert table.classes == ["run", "sit", "none"]
    with pytest.raises(AnnotationError, match="no subset 'trainval', but testing, training, val"):
        labels.activitynet(path, "trainval")
    with pytest.raises(ValueError, match="subset must be a name"):
        labels.activitynet(path, 1)
    for segment, cause in (
        ([1], "entry of 'a' is not in"),
        ([1, "x"], "entry of 'a', the end 'x'"),
    ):
        path.write_text(json.dumps({"a": {"annotations": [{"segment": segment, "label": "x"}]}}))
        with pytest.raises(AnnotationError, match=cause):
            labels.activitynet(path)


def test_both_of_epics_labels_in_every_target(tmp_path):
    rows = [
        "video_id|start_timestamp|stop_timestamp|verb_class|noun_class",
        "a|0|2|1|2",
        "a|1|2|1|0",
    ]
    (path := tmp_path / "e.csv").write_text(joined(rows, ","))
    table = labels.epic_kitchens(path, "both")

    def made(**options):
        return Imagined({"a": steady(3, 1)}, 3, labels=table, **options)

    assert targets_of(made()) == [[1, 2], [1, 0]] and made().classes == [[0, 1], [0, 1, 2]]
    frames, hot = (made(target=kind, within_segments=False) for kind in ("frame", "multihot"))
    assert targets_of(frames) == [[[1, 2], [1, 0], [-100, -100]]]
    assert targets_of(hot) == [[[0, 1, 0, 0, 1], [0, 1, 1, 0, 1], [0] * 5]]
    assert hot.class_counts().tolist() == [0, 2, 1, 0, 2]


def test_a_title_above_a_class_list_shifts_no_id_in_silence(tmp_path):
    names = [f"gesture {letter}" for letter in "abcdefghijklmnopqrstuvwxyzä"]
    (tmp_path / "train.csv").write_text("1;gesture b\n")
    for lines, expected in (
        (["Gestures", "", *names], names),
        (["Gesture", *names], names),
        (["0", *names], names),
        ([names[0], "", *names[1:]], names),
        (["Gestures", "", "Class", *names[:5]], names[:5]),
    ):
        (tmp_path / "labels.csv").write_text("\n".join(lines), "utf-8")
        assert labels.jester(tmp_path / "train.csv").classes == expected
    for top, *rest in (["Gestures", "", *names[:5]], ["Jester", *names], ["action", *names[:5]]):
        (tmp_path / "labels.csv").write_text("\n".join([top, *rest]), "utf-8")
        with pytest.raises(AnnotationError, match=f"line 1: '{top}' may be a class, or a title"):
            labels.jester(tmp_path / "train.csv")
    (tmp_path / "own.txt").write_text("a\n\nlabel\nb\n")
    with pytest.raises(AnnotationError, match="'a' may be a class, or a title"):
        labels.segments([("v", 0, 1, "b")], classes=tmp_path / "own.txt")


def test_epics_classes_may_be_a_name_a_line(tmp_path):
    name, rows, separator, _, _ = FORMATS["epic_kitchens"]
    (tmp_path / name).write_text(joined(rows, separator))
    (tmp_path / "verbs.txt").write_text("lid\nkey\nopen\n")
    table = labels.epic_kitchens(tmp_path / name, verb_classes=tmp_path / "verbs.txt")
    assert table.rows()[0][3] == "open"


def test_a_class_of_thumos_without_segments_keeps_its_id(tmp_path):
    (tmp_path / "a_val.txt").touch()
    (tmp_path / "b_val.txt").write_text("v 1 2\n")
    with pytest.warns(UserWarning, match="1 of 2 files in .* have no rows: a_val.txt"):
        assert labels.thumos(tmp_path, classes=["a", "b"]).label.tolist() == [1]


def test_class_lists_beside_their_labels(tmp_path):
    (tmp_path / "Charades_v1_classes.txt").write_text("c001 Eating, fast\nc000 Holding a box\n")
    (tmp_path / "c.csv").write_text("id,actions\nA,c001 0 1\n")
    assert labels.charades(tmp_path / "c.csv").classes == ["Holding a box", "Eating, fast"]
    (tmp_path / "labels.json").write_text('{"Hitting it": "1", "Opening it": "0"}')
    (tmp_path / "train.json").write_text('[{"id": 5, "template": "Hitting [it]", "label": "x"}]')
    table = labels.something_something(tmp_path / "train.json")
    assert (table.rows()[0][::3], table.classes[1]) == (("5", "Hitting it"), "Hitting it")
    (tmp_path / "labels.json").write_text('{"Hitting it": "1", "Opening it": "2"}')
    with pytest.raises(AnnotationError, match=r"labels.json: it does not give"):
        labels.something_something(tmp_path / "train.json")


@pytest.mark.parametrize(
    "text, line",
    [
        ('item { name: "a" id: 1 }\nitem { name: "b" id: 1 }', 2),
        ('item { name: "a" id: 1 }\n\nitem { name: "b" }', 3),
        ('item { name: "a" id: 1 }\nitem {\n name: "b"\n id: 2', 3),
    ],
)
def test_a_damaged_label_map(tmp_path, text, line):
    (tmp_path / "a.csv").write_text("f,902,0,0,1,1,1,0\n")
    (tmp_path / "map.pbtxt").write_text(text)
    with pytest.raises(AnnotationError, match=f"map.pbtxt, line {line}"):
        labels.ava(tmp_path / "a.csv", tmp_path / "map.pbtxt")


def test_avas_ids_are_kept_in_any_list(tmp_path):
    (path := tmp_path / "a.csv").write_text("".join(f"f,902,0,0,1,1,{n},0\n" for n in (2, 3, 12)))
    (tmp_path / "map.txt").write_text("1: bend\n3: crouch\n12: stand\n")
    (tmp_path / "zero.json").write_text(
        json.dumps(dict(zip("abcdefghijkl", range(12), strict=True)))
    )
    for classes, actions in (
        (tmp_path / "map.txt", ["crouch", "stand"]),
        (tmp_path / "zero.json", list("bcl")),
        ([12, 1, 3], [12, 3]),
    ):
        assert labels.ava(path, classes).rows()[0][3][0][1] == actions
    with pytest.raises(AnnotationError, match="line 3: the action 12 is not one of the 3"):
        labels.ava(path, ["bend", "crouch", "stand"])


def test_ava_rows_that_leave_things_out(tmp_path):
    rows = "f,903,0,0,1,1,4\nf,902\nf,903,0,0,0.5,1,,3\ng,904,0,0,1,1,81,0\n"
    (path := tmp_path / "a.csv").write_text(rows)
    with pytest.raises(AnnotationError, match="line 4: the action 81"):
        labels.ava(path)
    (tmp_path / "drop.csv").write_text("g,0904\n")
    assert labels.ava(path, list("abcd"), excluded=tmp_path / "drop.csv").rows() == [
        ("f", 2, 2, []),
        ("f", 3, 3, [((0, 0, 1, 1), ["d"], -1), ((0, 0, 0.5, 1), [], 3)]),
    ]


@pytest.mark.parametrize(
    "frames, options, expected",
    [
        ((1, 2, 5), {"between": "unlabelled"}, [-100, 0, 0, -100, -100, 1, -100, -100]),
        ((1, 2, 5), {"between": "hold"}, [-100, 0, 0, 0, 0, 1, 1, 1]),
        ((1, 3, 5), {"between": "hold", "one_based": True}, [0, 0, 0, 0, 1, 1, -100, -100]),
    ],
)
def test_sparse_rows(tmp_path, frames, options, expected):
    rows = [f"{frame}\t{label}" for frame, label in zip(frames, "aab", strict=True)]
    (tmp_path / "v.txt").write_text("\n".join(["Frame\tPhase", *rows]))
    table = labels.per_frame(tmp_path, **options)
    assert targets_of(Imagined({"v": steady(8)}, 8, labels=table, target="frame")) == [expected]
    (tmp_path / "v.txt").write_text("\n".join(["Frame\tPhase", *rows[::-1]]))
    with pytest.raises(AnnotationError, match=r"line 3: frame \d follows frame 5"):
        labels.per_frame(tmp_path, **options)


def test_frame_numbers_beside_an_index(tmp_path):
    (tmp_path / "v.csv").write_text(",id,frame,label\n0,1,0,a\n1,2,4,b\n2,3,6,a\n")
    assert [row[1] for row in labels.per_frame(tmp_path, between="hold").rows()] == [0, 4, 6]
    (tmp_path / "v.csv").write_text(",id,label\n0,0,a\n1,4,b\n2,6,a\n")
    with pytest.raises(AnnotationError, match="either may hold the frame numbers"):
        labels.per_frame(tmp_path, between="hold")


def test_cholec80_gives_a_remedy_for_an_added_column_that_needs_no_argument(tmp_path):
    (tmp_path / "video01-tool.txt").write_text("Frame\tHook\tSeen\n0\t1\tok\n25\t0\tok\n")
    with pytest.raises(AnnotationError, match=r"(?s)line 2: .*'Seen'.*Keep only the columns"):
        labels.cholec80(tmp_path, "tool")


def test_cholec80_has_its_phases_in_the_order_of_an_operation(tmp_path):
    rows = ["Frame\tPhase", "0\tPreparation", "1\tClippingCutting", "2\tClippingCutting"]
    (tmp_path / "video01-phase.txt").write_text("\n".join(rows))
    table = labels.cholec80(tmp_path)
    dataset = Imagined({"video01.mp4": steady(3, 25)}, 3, labels=table, target="frame")
    assert targets_of(dataset) == [[0, 2, 2]] and len(dataset.classes) == 7
    with pytest.raises(
        AnnotationError, match=r"do not end where .* \(8 s, labelled up to 0.12 s\)"
    ):
        Imagined({"video01.mp4": steady(200, 25)}, 3, labels=table, target="frame")
