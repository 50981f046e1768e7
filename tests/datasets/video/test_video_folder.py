import os
import pickle
import shutil

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import torchdali as td
from tests import videos
from tests.datasets.video.clip_helpers import (
    Imagined,
    numbers_shown,
    steady,
    targets_of,
    write_counter,
)
from torchdali import DecodeError, labels
from torchdali.datasets import FrameFolder, VideoBatchSampler, VideoFolder

NAMES = ["jump/b.mkv", "jump/more/a.MP4", "run/c.mp4"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for name, frames in zip(NAMES, (20, 6, 9), strict=True):
        write_counter(root / name, frames)
    return root


@pytest.fixture
def root(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "videos")


def test_class_folders(root):
    for clutter in ("run/._c.mp4", "run/notes.txt", ".trash/d.mp4"):
        (root / clutter).parent.mkdir(exist_ok=True)
        (root / clutter).write_text("no video")
    (root / "run/loop").symlink_to(root)
    dataset = VideoFolder(root, 8)
    assert dataset.paths == [str(root / name) for name in NAMES]
    assert dataset.classes == ["jump", "run"]
    assert dataset.targets == targets_of(dataset) == [0, 0, 0, 0, 1, 1]
    assert dataset.class_counts().tolist() == [4, 2]
    video = dataset[2][0]
    assert (video.shape, video.dtype) == ((8, 3, 32, 32), torch.uint8)
    assert numbers_shown(video) == [16, 17, 18, 19, 19, 19, 19, 19]
    frames = VideoFolder(root, 4, target="frame")
    assert frames[-1][1].tolist() == [1, -100, -100, -100]
    assert frames.class_counts().tolist() == [26, 9]


def test_loose_videos_and_empty_classes_are_reported(root):
    (root / "idle").mkdir()
    shutil.copy(root / NAMES[2], root)
    with pytest.warns(UserWarning) as caught:
        dataset = VideoFolder(root, sampling="uniform")
    loose, empty = (str(warning.message) for warning in caught)
    assert loose.startswith("1 of 4 videos are in no class folder")
    assert empty.startswith("1 of 3 class folders hold no video")
    assert dataset.targets == [1, 1, 2]


def test_flat_folders_lists_and_relative_paths(root, monkeypatch):
    monkeypatch.chdir(root / "run")
    flat = VideoFolder(".", 9)
    twice = VideoFolder(["c.mp4", "../jump/b.mkv", "c.mp4"], 20, labels={"run/c": 5, "b": 3})
    above = VideoFolder("../jump", 20, labels={"more/a": 1, "b.mkv": 2})
    monkeypatch.chdir("/")
    assert (flat.classes, flat.targets, numbers_shown(flat[0][0])) == ([], [0], list(range(9)))
    assert targets_of(twice) == [5, 3, 5]
    assert targets_of(above) == [2, 1]


def test_missing_videos(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        VideoFolder(tmp_path / "nothing")
    with pytest.raises(FileNotFoundError, match="holds no video"):
        VideoFolder(tmp_path)
    with pytest.raises(ValueError, match="is empty"):
        VideoFolder([])
    with pytest.raises(TypeError, match="Labels go in `labels`"):
        VideoFolder([("a.mp4", 0)])


def test_labels_of_any_kind():
    root = {"a.mp4": steady(3), "b.mp4": steady(1)}
    assert targets_of(Imagined(root, 2, labels=[{"k": 1}, None])) == [{"k": 1}, {"k": 1}, None]
    named = Imagined(root, 2, labels=lambda path: path[-5].upper())
    assert (named.targets, named.classes) == (["A", "A", "B"], ["A", "B"])
    assert named.class_counts().tolist() == [2, 1]
    assert pickle.loads(pickle.dumps(named))[2] == ([0, 0], "B")
    assert Imagined(root, 2, labels=torch.tensor([2, 0])).class_counts().tolist() == [1, 0, 2]
    assert targets_of(Imagined(root, 2, labels=[1, 0], target="multihot"))[1] == [[0, 1], [0, 0]]
    rows = Imagined(root, 2, labels={"b": np.array([4]), "a": [1, 2, 3]}, target="frame")
    assert targets_of(rows) == [[1, 2], [3, -100], [4, -100]]
    with pytest.raises(ValueError, match="2 videos and 1 label\\."):
        Imagined(root, labels=[0])
    with pytest.raises(TypeError, match=r"torchdali\.labels"):
        Imagined(root, labels="labels.csv")
    with pytest.raises(ValueError, match="class names or class ids"):
        Imagined(root, labels=[0.5, 0.25]).class_counts()


def test_splits_and_bad_videos_do_not_shift_classes():
    names = {"a": "jump", "b": "run", "c": "sit"}
    with pytest.warns(UserWarning, match="fit no video|left out"):
        dataset = Imagined({"b.mp4": [], "c.mp4": steady(3)}, 2, labels=names, on_error="skip")
    assert (dataset.classes, dataset.targets) == (["jump", "run", "sit"], ["sit", "sit"])
    assert dataset.class_counts().tolist() == [0, 0, 2]
    partly = Imagined({"a.mp4": steady(1), "b.mp4": steady(1)}, labels=np.array([-100, 1]))
    assert partly.class_counts().tolist() == [0, 1]


def test_a_series_with_names_is_matched_by_them():
    class Series(list):
        iloc, index = None, ("b", "a")

        def items(self):
            return zip(self.index, self, strict=True)

    root, series = {"a.mp4": steady(1), "b.mp4": steady(1)}, Series([1, 0])
    assert Imagined(root, labels=series).targets == [0, 1]
    series.index = (7, 3)
    assert Imagined(root, labels=series).targets == [1, 0]


def test_callable_targets():
    def scaled(label, info):
        return label * info["frame_index"] + info["timestamps"]

    root = {"a.mp4": steady(4, 2)}
    dataset = Imagined(root, 2, labels=[10], target=scaled, target_transform=torch.neg)
    assert targets_of(dataset) == [[0, -10.5], [-21, -31.5]]
    assert dataset.needs_workers
    plain = Imagined(root, labels=len)
    assert not plain.needs_workers
    plain.target_transform = str
    assert plain.needs_workers


@pytest.mark.parametrize("name", ["counter.mp4", "counter.mkv"])
def test_frame_time_and_label_agree(tmp_path, name):
    path = write_counter(tmp_path / name, 40)
    table = labels.segments([("counter", i / 30, (i + 1) / 30, i) for i in range(40)])
    for fps, every in ((None, 1), (30, 1), (10, 3)):
        dataset = VideoFolder([path], 4, fps=fps, labels=table, target="frame", info=True)
        videos, targets, info = default_collate(list(dataset))
        valid, expected = info["valid"], list(range(0, 40, every))
        assert numbers_shown(videos[valid]) == targets[valid].tolist() == expected
        assert info["frame_index"][valid].tolist() == expected
        assert info["timestamps"].dtype == torch.float64
        np.testing.assert_allclose(info["timestamps"][valid], np.divide(expected, 30), atol=5e-4)


def test_zeros_transform_and_layout(root):
    dataset = VideoFolder(root / NAMES[1], 3, 2, sampling="centered", pad="zeros", layout="CTHW")
    dataset.transform = lambda video: video[:, :, :5] + 1
    video, _ = dataset[0]
    assert video.shape == (3, 3, 5, 32)
    assert (video[:, 0] == 1).all()
    assert numbers_shown(video[:, 1:].transpose(0, 1) - 1) == [0, 2]


def test_torchs_loader_with_workers_and_a_pickled_dataset(root):
    paths = (root / name for name in NAMES)
    dataset = pickle.loads(pickle.dumps(VideoFolder(paths, 8, info=True)))
    batches = list(DataLoader(dataset, batch_sampler=VideoBatchSampler(dataset), num_workers=1))
    assert [set(info["path"]) for _, _, info in batches] == [{str(root / name)} for name in NAMES]
    shown = [numbers_shown(videos[info["valid"]]) for videos, _, info in batches]
    assert shown == [list(range(frames)) for frames in (20, 6, 9)]


def test_drawn_clips_keep_their_labels_under_our_loader(root):
    rows = {name: np.arange(frames) for name, frames in zip(NAMES, (20, 6, 9), strict=True)}
    options = {"sampling": "random", "clips_per_video": 4, "labels": rows, "target": "frame"}
    loader = td.DataLoader(VideoFolder(root, 2, 2, **options), 12, device="cpu")
    torch.manual_seed(0)
    epochs = [batch for _ in range(2) for batch in loader]
    assert [numbers_shown(videos) for videos, _ in epochs] == [ids.tolist() for _, ids in epochs]
    assert not torch.equal(epochs[0][1], epochs[1][1])


def test_a_file_that_cannot_be_indexed(root):
    (root / "jump/c.mp4").write_bytes(b"")
    with pytest.warns(UserWarning, match=r"1 of 4 videos cannot be read: .*jump/c\.mp4"):
        dataset = VideoFolder(root, 10)
    assert dataset.targets == [0, 0, 0, 0, 1]
    with pytest.raises(DecodeError, match=r"jump/c\.mp4 \(sample 2\)"):
        dataset[2]
    with pytest.raises(DecodeError, match=r"jump/c\.mp4"):
        VideoFolder(root, on_error="raise")
    with pytest.warns(UserWarning, match="1 of 4 videos cannot be read, and are left out"):
        dataset = VideoFolder(root, 10, labels="w x y z".split(), on_error="skip", info=True)
    assert dataset.paths == [str(root / name) for name in NAMES]
    assert dataset.targets == ["w", "w", "y", "z"]
    video, _, info = dataset[3]
    assert (info["video_index"], numbers_shown(video)[-2:]) == (2, [8, 8])


@pytest.mark.parametrize("within", [False, True])
@pytest.mark.parametrize("target", ["clip", "frame", "multihot"])
def test_a_bad_file_among_segments(within, target):
    table = labels.segments([("a", 0, 1, 0), ("a", 1, 2, 0), ("b", 0, 0.2, 1)])
    options = {"labels": table, "target": target, "within_segments": within, "fps": 10}
    with pytest.warns(UserWarning, match="1 of 2 videos cannot be read"):
        dataset = Imagined({"a.mp4": [], "b.mp4": steady(2)}, 2, pad=None, **options)
    assert len(dataset) == len(dataset.targets) == 2
    assert dataset.class_counts().tolist() == [0, 1 if target == "clip" else 2]
    with pytest.raises(DecodeError):
        dataset[0]


@pytest.mark.parametrize(
    "name", ["hmdb51_golf.avi", "bear-vp9-odd-dimensions.webm", "test_non_zero_start.mp4"]
)
def test_real_videos_against_a_sequential_decode(data, name):
    with av.open(str(data / "videos" / name)) as container:
        frames = list(container.decode(video=0))
    stamps = sorted(frame.pts * frame.time_base for frame in frames)
    stamps = [stamp - stamps[0] for stamp in stamps]
    pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames]).astype(np.int16)
    table = labels.segments([(name, 0.125, 0.3125, "in")], background="out")
    options = {"fps": 8, "labels": table, "target": "frame", "layout": "THWC", "info": True}
    videos, targets, info = default_collate(list(VideoFolder(data / "videos" / name, 8, **options)))

    valid = info["valid"]
    shown = [sum(stamp * 8 <= k for stamp in stamps) - 1 for k in range(valid.sum())]
    assert len(shown) > stamps[-1] * 8
    assert info["frame_index"][valid].tolist() == shown
    np.testing.assert_allclose(info["timestamps"][valid], [float(stamps[i]) for i in shown])
    assert targets[valid].tolist() == [0.125 <= stamps[i] < 0.3125 for i in shown]
    for frame, number in zip(videos[valid].numpy(), shown, strict=True):
        errors = np.abs(pixels[:, ::4, ::4] - frame[::4, ::4]).mean((1, 2, 3))
        assert errors[number] < min(errors.min() + 0.05, 3)


def write_frames(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        Image.new("RGB", (16, 8), (4 * number,) * 3).save(folder / name)


@pytest.mark.parametrize(
    "names",
    [
        [f"img_{number:05}.jpg" for number in range(1, 13)],
        [f"{number}.JPG" for number in range(95, 107)],
        [f"100%_v2_{number}.jpeg" for number in range(0, 60, 5)],
        [f"{number}_of_12.jpg" for number in range(12)],
        [f"{number}.{'png' if number % 2 else 'jpg'}" for number in range(12)],
    ],
)
def test_frames_come_in_natural_order(tmp_path, names):
    write_frames(tmp_path / "frames/a", names)
    (tmp_path / "frames/a/n_frames").write_text("12")
    for root in (tmp_path / "frames", tmp_path / "frames/a", [tmp_path / "frames/a"]):
        dataset = pickle.loads(pickle.dumps(FrameFolder(root, 12)))
        assert dataset.paths == [str(tmp_path / "frames/a")]
        assert [(numbers_shown(video), label) for video, label in dataset] == [(list(range(12)), 0)]


def test_frame_folders_with_classes_times_and_labels(tmp_path):
    for video in ("run/v.1", "sit/v.2"):
        write_frames(tmp_path / video, [f"{number}.jpg" for number in range(1, 7)])
    dataset = FrameFolder(tmp_path, 4, pad="zeros")
    assert (dataset.classes, dataset.targets) == (["run", "sit"], [0, 0, 1, 1])
    assert dataset[1][0].shape == (4, 3, 8, 16)
    assert numbers_shown(dataset[1][0]) == [4, 5, 0, 0]

    table = labels.segments([("v.1", 0, 0.3, 1), ("sit/v.2.mp4", 0.3, 1, 2)])
    options = {"labels": table, "target": "frame", "info": True}
    video, target, info = FrameFolder(tmp_path, 3, fps=5, frame_rate=10, **options)[1]
    assert (numbers_shown(video), target.tolist()) == ([0, 2, 4], [-100, -100, 2])
    assert info["timestamps"].tolist() == [0, 0.2, 0.4]
    for timed in (options, {"fps": 5}):
        with pytest.raises(ValueError, match="Pass `frame_rate`"):
            FrameFolder(tmp_path, **timed)


def test_doubtful_frame_folders_are_reported(tmp_path):
    write_frames(tmp_path / "a", ["img_1.jpg", "img_2.jpg", "flow_1.jpg"])
    with pytest.warns(UserWarning, match=r"flow_1\.jpg next to img_2\.jpg"):
        FrameFolder(tmp_path)
    assert len(FrameFolder(tmp_path, 1, pattern="img_*")) == 2
    os.rename(tmp_path / "a/flow_1.jpg", tmp_path / "a/img_4.jpg")
    with pytest.warns(UserWarning, match=r"img_4\.jpg after img_2\.jpg"):
        FrameFolder(tmp_path)
    with pytest.warns(UserWarning, match="1 of 2 videos cannot be read"):
        dataset = FrameFolder([tmp_path / "missing", tmp_path / "a"], pattern="img_[12]*")
    with pytest.raises(DecodeError, match="cannot be listed"):
        dataset[0]


def test_no_video_is_passed_over_in_silence(tmp_path, made):
    for name in ("a.264", "b.mp4", "c.mp4.part", "d"):
        shutil.copy(made("bare.h264" if name == "a.264" else "b-frames.mkv"), tmp_path / name)
    first, *rest = (Image.fromarray(videos.picture(number, 32, 32)) for number in range(3))
    first.save(tmp_path / "e.gif", save_all=True, append_images=rest, duration=40)
    first.save(tmp_path / "thumbnail.jpg")
    first.save(tmp_path / "thumbnail.png")
    for name in ("labels.txt", "labels.csv", "labels.json", "b.nfo", "labels.bin"):
        (tmp_path / name).write_text("b.mp4 1\n" * 5000)
    os.mkfifo(tmp_path / "pipe.fifo")
    with pytest.warns(UserWarning, match=r"3 of 5 files seem to be videos.*part, .*/d, .*e\.gif"):
        paths = VideoFolder(tmp_path).paths
    assert list(map(os.path.basename, paths)) == ["a.264", "b.mp4"]
