import json
import os

import pytest
from PIL import Image
from torchvision import transforms as T

import torchdali as td
from tests import videos
from tests.datasets.video.clip_helpers import write_counter
from tests.helpers import encode, load_all, picture
from torchdali.cli import main


@pytest.fixture
def check(capsys):
    def run(*arguments):
        code = main(["check", *map(str, arguments), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert code == (0 if report["ok"] else 1)
        return report

    return run


def causes(entries):
    return {os.path.basename(entry["path"]): entry["cause"] for entry in entries}


def test_a_sound_folder_is_left_as_it_is(folder, capsys, check):
    before = sorted(folder.rglob("*"))
    assert main(["check", str(folder)]) == 0
    out, err = capsys.readouterr()
    assert "12 images" in out and out.endswith("No faults.\n") and "checking" in err
    classes = {one.name: len(list(one.iterdir())) for one in folder.iterdir()}
    assert check(folder)["class_counts"] == classes and sorted(folder.rglob("*")) == before


def test_one_of_a_thing_is_in_the_singular(tmp_path, capsys):
    (tmp_path / "cat").mkdir()
    picture(0).save(tmp_path / "cat/a.jpg")
    assert main(["check", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert ": 1 image\n" in out and "\nimages in 1 class\n" in out


def test_bad_and_slow_images(folder, check, capsys):
    first, second, third, *_ = sorted(folder.glob("*/*"))
    first.write_bytes(first.read_bytes()[:-300])
    Image.open(second).copy().save(second, "JPEG", progressive=True)
    Image.open(third).copy().save(third, "BMP")
    (folder / "empty").mkdir()
    (first.parent / os.fsdecode(b"\xff.jpg")).touch()
    report = check(folder)
    assert "truncated" in causes(report["bad_files"])[first.name] and len(report["bad_files"]) == 2
    assert causes(report["slow_files"]) == {third.name: "Pillow decodes it: it is BMP"}
    assert not report["ok"] and report["class_counts"]["empty"] == 0
    assert "without images (empty)" in report["errors"][0]
    assert len(check(folder, "--quick")["bad_files"]) == 1
    assert main(["check", str(folder)]) == 1
    assert f"FAULT: bad files (2)\n  {first}" in capsys.readouterr().out


def test_formats_are_counted_as_the_loader_counts_them(folder, check, capsys, kernel_device):
    kinds = [("WEBP", {}), ("WEBP", {}), ("GIF", {}), ("PNG", {}), ("JPEG", {"progressive": True})]
    for path, (name, options) in zip(sorted(folder.glob("*/*")), kinds, strict=False):
        Image.open(path).copy().save(path, name, **options)
    counted = check(folder)["formats"]
    assert counted["JPEG"] == {"cuda": 7} and counted["WEBP"] == {"cpu": 2} and len(counted) == 5
    dataset = td.datasets.ImageFolder(folder, T.ToTensor())
    on_gpu, on_cpu = (load_all(dataset, on)[1] for on in (kernel_device, "cpu"))
    assert on_gpu.stats()["formats"] == counted
    assert on_cpu.stats()["formats"] == {k: {"cpu": sum(v.values())} for k, v in counted.items()}
    main(["check", str(folder)])
    shares = "  JPEG: 7 that a GPU can decode\n  WEBP: 2 that Pillow has to decode\n"
    assert f"12 images\n{shares}" in capsys.readouterr().out


def test_a_progressive_file_without_its_last_scans_is_slow(tmp_path, check, kernel_device):
    (folder := tmp_path / "class").mkdir()
    for mode in ("L", "RGB"):
        start, *scans = encode(picture(0).convert(mode), progressive=True).split(b"\xff\xda")
        for count in range(1, len(scans) + 1):
            file = b"\xff\xda".join([start, *scans[:count]]).removesuffix(b"\xff\xd9")
            (folder / f"{mode}-{count}.jpg").write_bytes(file + b"\xff\xd9")
    report = check(tmp_path)
    assert set(causes(report["slow_files"]).values()) == {
        "Pillow decodes it: it is progressive, and lacks its last scans"
    }
    _, loader = load_all(td.datasets.ImageFolder(tmp_path, T.ToTensor()), kernel_device)
    counted = {"progressive JPEG": {"cuda": 2, "cpu": 14}}
    assert report["formats"] == loader.stats()["formats"] == counted


def test_real_images_against_the_loader(data, check, kernel_device):
    report = check(data / "images")
    bad, slow = ({entry["path"] for entry in report[key]} for key in ("bad_files", "slow_files"))
    paths = [str(one) for one in (data / "images").rglob("*") if one.suffix.lower() == ".jpg"]
    for path in paths:
        loader = td.DataLoader(td.datasets.ImageList([path], [0]), device=kernel_device)
        if path in bad:
            with pytest.raises(td.DecodeError):
                next(iter(loader))
        elif path in slow:
            next(iter(loader))
            assert loader.stats()["decoded"]["cpu"] == 1
    assert bad and slow and len(paths) > len(bad | slow)


def test_real_videos(data, check):
    report = check(data / "videos", "--quick")
    assert causes(report["bad_files"]) == {"sample_audio_only.mp4": "it has no video stream"}
    assert set(causes(report["slow_files"])) == {
        *("hmdb51_golf.avi", "hmdb51_shoot_bow.avi", "mmaction_test.avi", "av1_video.mkv"),
        *("h264_10bits.mp4", "h265_video.mp4", "testsrc2_odd_height_and_width_444.mp4"),
        "bear-vp9-odd-dimensions.webm",
    }
    assert (report["files"], report["errors"]) == (22, [])


def test_damage_that_only_decoding_shows(tmp_path, check):
    videos.write(tmp_path / "long.mp4", size=(48, 16), ticks=range(310), g="999", sc_threshold="0")
    videos.write(path := tmp_path / "damaged.mp4", **videos.KINDS["hevc-checksums.mp4"])
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 8] = b"\x55" * 8
    path.write_bytes(content)
    assert check(tmp_path, "--quick")["ok"]
    report = check(tmp_path)
    assert list(causes(report["bad_files"])) == ["damaged.mp4"]
    assert causes(report["slow_files"]) == {"long.mp4": "its keyframes are over 300 frames apart"}


def test_labels_against_videos(tmp_path, check):
    for name in "abc":
        write_counter(tmp_path / f"videos/{name}.mp4", 30)
    rows = ["a,0,0.5,run", "a,0.5,1.5,sit", "b,0,1,run", "b,0.7,0.2,run", "b,4,5,sit", "x,0,1,hop"]
    arguments = tmp_path / "videos", "--labels", tmp_path / "l.csv", "--format", "table"
    (tmp_path / "l.csv").write_text("\n".join(["file,start,end,label", *rows]))
    assert "no column 'video'" in check(*arguments)["errors"][0]
    report = check(*arguments, "--option", "video=file")
    topics = "unmatched_labels segments_outside segments_cut empty_segments unlabelled".split()
    assert [[os.path.basename(one) for one in report[topic]] for topic in topics] == [
        ["x"],
        ["b.mp4 [4, 5)"],
        ["a.mp4 [0.5, 1.5)"],
        ["b [0.7, 0.2)"],
        ["c.mp4"],
    ]
    assert (report["counted"], report["class_counts"]) == (
        "segments",
        {"hop": 0, "run": 2, "sit": 1},
    )
    assert not report["ok"]
    (tmp_path / "l.csv").write_text("\n".join(["video,start,end,label", *rows[:4]]))
    assert check(*arguments)["ok"]


def test_boxes_and_frames_are_counted(tmp_path, check):
    write_counter(tmp_path / "videos/a.mp4", 40)
    (tmp_path / "ava.csv").write_text("a,1,0,0,1,1,12,0\na,1,0,0,1,1,12,1\n")
    options = "--format", "AVA", "--option", "offset=0"
    report = check(tmp_path / "videos", "--labels", tmp_path / "ava.csv", *options)
    assert (report["counted"], report["class_counts"]["12"]) == ("boxes", 2)
    (tmp_path / "a.txt").write_text("x\n" * 10 + "y\n" * 30)
    report = check(tmp_path / "videos", "--labels", tmp_path / "a.txt", "--format", "per-frame")
    assert (report["counted"], report["class_counts"]) == ("frames", {"x": 10, "y": 30})


def test_labels_tell_folders_of_frames_from_images(tmp_path, check):
    for name in ("1/1", "1/2", "2/1", "2/2", "2/3"):
        (tmp_path / "frames" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / f"frames/{name}.jpg")
    (tmp_path / "j.csv").write_text("1;Wave\n2;Wave\n")
    report = check(tmp_path / "frames", "--labels", tmp_path / "j.csv", "--format", "jester")
    assert (report["kind"], report["class_counts"], report["ok"]) == ("frames", {"Wave": 2}, True)
    (tmp_path / "i.csv").write_text(
        "video,label\n1/1.jpg,cat\n2/2.jpg,dog\n2/3.jpg,dog\n2/9.jpg,dog"
    )
    report = check(tmp_path / "frames", "--labels", tmp_path / "i.csv", "--format", "table")
    assert (report["kind"], report["class_counts"]) == ("images", {"cat": 1, "dog": 2})
    assert (report["unmatched_labels"], len(report["unlabelled"])) == (["2/9.jpg"], 2)
    Image.new("RGB", (8, 8)).save(tmp_path / "frames/1/1.png")
    (tmp_path / "i.csv").write_text("video,label\n1/1.jpg,cat\n1/1.png,dog")
    report = check(tmp_path / "frames", "--labels", tmp_path / "i.csv", "--format", "table")
    assert (report["ok"], report["class_counts"]) == (True, {"cat": 1, "dog": 1})


def test_a_split_of_folders_that_are_numbered_like_their_frames(tmp_path, check):
    for folder in range(1, 9):
        (tmp_path / f"frames/{folder}").mkdir(parents=True)
        for frame in (1, 2):
            Image.new("RGB", (8, 8)).save(tmp_path / f"frames/{folder}/{frame}.jpg")
    (tmp_path / "j.csv").write_text("1;Wave\n2;Wave\n")
    report = check(tmp_path / "frames", "--labels", tmp_path / "j.csv", "--format", "jester")
    assert (report["kind"], report["ok"]) == ("frames", True)


def test_videos_among_more_thumbnails(tmp_path, check):
    write_counter(tmp_path / "data/a.mp4", 30)
    for name in ("a", "a_small"):
        Image.new("RGB", (8, 8)).save(tmp_path / f"data/{name}.jpg")
    assert "1 of 3 files are videos, and are not checked" in check(tmp_path / "data")["warnings"][0]
    arguments = tmp_path / "data", "--labels", tmp_path / "l.csv", "--format", "table"
    (tmp_path / "l.csv").write_text("video,start,end,label\na,0,1,run")
    assert (check(*arguments)["kind"], check(*arguments)["ok"]) == ("videos", True)
    (tmp_path / "l.csv").write_text("video,start,end,label\na,1,0,run")
    assert "is empty or reversed, as most are" in check(*arguments)["errors"][0]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--labels", "a.csv"], "Give both --labels and --format"),
        (["--labels", "a.txt", "--format", "mmaction"], "'variant'"),
        (["--labels", "a.txt", "--format", "jester", "--option", "subset=x"], "(classes)"),
    ],
)
def test_usage(folder, capsys, arguments, message):
    assert main(["check", str(folder), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_nothing_to_check_is_a_fault(tmp_path, check):
    assert "holds no image or video" in check(tmp_path)["errors"][0]
    assert "is not a folder" in check(tmp_path / "missing")["errors"][0]
