"""Clips through the loader: transforms, layouts, workers and shared work."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchdali as td
from tests import emulation, videos
from tests.helpers import MEAN, STD, assert_same, assert_within_one_level, load_all, seeded
from torchdali.cuda import backend, nvdec, pipeline, process_pool, read_ahead, run_pool
from torchdali.cuda.pyav_decoding import PyavDecoder
from torchdali.datasets import FrameFolder, VideoBatchSampler, VideoFolder
from torchdali.media.video import indexer, readers
from torchdali.media.video.index import plan

MIXED = ["b-frames.mp4", "hevc-10-bit.mp4", "mpeg4.avi", "vp9-odd.webm", "odd.mp4", "rgb.mov"]
EXACT = v2.Compose([v2.RandomCrop(32, padding=3), v2.RandomHorizontalFlip()])


def train(T=v2):
    to_float = v2.ToDtype(torch.float32, True) if T is v2 else v1.ConvertImageDtype(torch.float32)
    crop = [T.RandomResizedCrop(48), T.RandomHorizontalFlip()]
    return T.Compose([*crop, to_float, T.Normalize(MEAN, STD)])


@pytest.fixture
def paths(made):
    return list(map(made, MIXED))


def batches(dataset, device, **options):
    return seeded(td.DataLoader, dataset, 5, device=device, **options)


@pytest.mark.parametrize("T", [v1, v2])
def test_videos_of_any_size_and_codec_share_a_batch(paths, kernel_device, T):
    dataset = VideoFolder(paths, 4, 3, sampling="random", clips_per_video=2, transform=train(T))
    ours, loader = load_all(dataset, kernel_device)
    assert_within_one_level(ours, load_all(dataset, "cpu")[0], 1 / 255 / min(STD))
    assert loader.stats()["augmented"] == {"gpu": 12, "cpu": 0}
    assert loader.stats()["decoded"]["nvdec"] == 6


def test_the_eval_recipe_is_torchvisions(data, device):
    recipe = v2.Compose([v2.Resize(128), v2.CenterCrop(112)])
    names = ("nasa_13013_rotated.mp4", "mmaction_demo.mp4", "hmdb51_golf.avi")
    paths = [data / "videos" / name for name in names]
    plain = VideoFolder(paths, 3, 5, sampling="uniform")
    ours, _ = load_all(VideoFolder(paths, 3, 5, sampling="uniform", transform=recipe), device)
    assert_within_one_level(ours, [recipe(plain[number][0]) for number in range(3)])


def test_parameters_are_drawn_once_a_clip(made, device):
    dataset = td.datasets.VideoFolder([made("tiny.mp4")], 3, pad="edge", stride=100, step=1)
    dataset.transform = v2.Compose([v2.RandomCrop(8, padding=4), v2.RandomVerticalFlip()])
    clips = torch.stack(load_all(torch.utils.data.Subset(dataset, [0] * 20), device)[0])
    assert torch.equal(clips[:, 1], clips[:, 2])  # both are the last frame
    assert len(clips.unique(dim=0)) > 10


@pytest.mark.parametrize(
    ("layout", "order"), [("CTHW", (0, 2, 1, 3, 4)), ("THWC", (0, 1, 3, 4, 2))]
)
def test_the_layout_is_applied_last(paths, device, layout, order):
    (plain, _), *_ = batches(VideoFolder(paths, 4, 11, transform=EXACT), "cpu")
    (ours, _), *_ = batches(VideoFolder(paths, 4, 11, transform=EXACT, layout=layout), device)
    assert ours.is_contiguous()
    assert_same(ours, plain.permute(order))


def test_channels_last_3d(paths, device):
    dataset = VideoFolder(paths, 4, 11, transform=EXACT, layout="CTHW")
    ours = batches(dataset, device, memory_format=torch.channels_last_3d)
    assert ours[0][0].is_contiguous(memory_format=torch.channels_last_3d)
    assert_same(ours, batches(dataset, "cpu"))


def test_zeros_are_black_before_the_transform(paths, device):
    dataset = VideoFolder(paths, 3, 30, pad="zeros", transform=train())
    black = -torch.tensor(MEAN) / torch.tensor(STD)
    for clip in load_all(dataset, device)[0]:
        torch.testing.assert_close(clip[2], black[:, None, None].expand(3, 48, 48))
        assert not torch.equal(clip[1], clip[2])


def reverse(clip):
    return clip.flip(0)


@pytest.mark.filterwarnings("ignore:torchdali has no kernel")
@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize("workers", [0, 2])
def test_an_unknown_callable_gets_the_clip(paths, device, at, workers):
    steps = list(EXACT.transforms)
    steps.insert(at, torch.clone)
    options = {"layout": "CTHW", "sampling": "random"}
    expected = batches(VideoFolder(paths, 4, transform=v2.Compose(steps), **options), "cpu")
    steps[at] = reverse
    dataset = VideoFolder(paths, 4, transform=v2.Compose(steps), **options)
    ours = batches(dataset, device, num_workers=workers)
    assert_same([clips for clips, _ in ours], [clips.flip(2) for clips, _ in expected])


@pytest.mark.filterwarnings("ignore:torchdali has no kernel")
def test_several_views_come_as_a_tuple(paths, device):
    dataset = VideoFolder(paths[:2], 2, 39, transform=v1.FiveCrop(9), layout="THWC")
    (views, _), *_ = batches(dataset, device)
    assert_same(views, torch.utils.data.default_collate([dataset[0][0], dataset[1][0]]))


class Own(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths, self.transform = paths, td.defer(v2.CenterCrop(30))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        slow = self.transform(td.EncodedClip(self.paths[index], [30, 2, 2]))
        return {"slow": slow, "fast": self.transform(td.EncodedClip(self.paths[index], [7]))}


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_encoded_clips_in_a_dataset_of_ones_own(paths, kernel_device, context):
    options = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    theirs = seeded(torch.utils.data.DataLoader, Own(paths), 5)
    assert_same(batches(Own(paths), kernel_device, **options), theirs)


@pytest.mark.parametrize("frames", [[], [-1], [0.5], [[1]]])
def test_frame_indices_are_checked(frames):
    with pytest.raises(ValueError, match=r"a\.mp4: frame_indices must be"):
        td.EncodedClip("a.mp4", frames)


def test_draws_do_not_depend_on_workers_and_change_with_the_epoch(paths, device):
    options = {"sampling": "random", "transform": EXACT, "info": True, "target_transform": int}
    dataset = VideoFolder(paths, 2, labels=range(6), **options)
    runs = [batches(dataset, "cpu", epochs=2), batches(dataset, device, epochs=2, num_workers=2)]
    alone, shared = ([(clips, info["frame_index"]) for clips, _, info in run] for run in runs)
    assert_same(shared, alone)
    assert not torch.equal(alone[0][1], alone[2][1])


def test_sliding_over_a_video_decodes_each_packet_once(made, kernel_device):
    dataset = VideoFolder([made("b-frames.mp4"), made("hevc-open-gop.mp4")], 8, step=3)
    loader = td.DataLoader(dataset, batch_sampler=VideoBatchSampler(dataset), device=kernel_device)
    for clips, _ in loader:
        assert videos.numbers_shown(clips[3].cpu()) == list(range(9, 17))
    assert loader.stats()["packets"] == 80


def test_only_the_packets_that_a_clip_needs_are_fed(made):
    video = indexer.index(made("b-frames.mp4"))
    # Each group of 12 starts I B b B P, of which the capitals at 0 and 4 and the b are references.
    (run,) = plan(video, np.array([4, 25]))
    fed = np.concatenate([stretch.packets for stretch in run.stretches])
    assert sorted(np.argsort(video.frame_packets)[fed]) == [0, 4, 24, 25, 26, 28]


def test_a_batch_over_the_budget_goes_in_parts(paths, kernel_device, monkeypatch):
    dataset = VideoFolder(paths, 5, 4, transform=train())
    whole = batches(dataset, kernel_device)
    monkeypatch.setattr(backend, "CLIP_SCRATCH_BYTES", 400_000)
    monkeypatch.setattr(pipeline, "SCRATCH_BYTES", 40_000)
    assert_same(batches(dataset, kernel_device), whole)


def test_cores_help_when_the_engines_fall_behind(made, kernel_device, monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    copies = [shutil.copy(made("b-frames.mp4"), tmp_path / f"{n}.mp4") for n in range(90)]
    dataset, helped = VideoFolder(copies, 2, sampling="uniform"), threading.Event()
    on_cpu, on_engine = PyavDecoder._in, run_pool.RunPool._on_engine
    monkeypatch.setattr(PyavDecoder, "_in", lambda *given: helped.set() or on_cpu(*given))
    monkeypatch.setattr(
        run_pool.RunPool, "_on_engine", lambda *given: helped.wait(20) and on_engine(*given)
    )
    clips, loader = load_all(dataset, kernel_device, num_workers=4)
    assert [videos.numbers_shown(clip) for clip in clips] == [[19, 20]] * 90
    assert 0 < loader.stats()["decoded"]["cpu"] < 90


def test_no_clip_waits_for_a_helper_process_to_start(made, kernel_device, monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    copies = [shutil.copy(made("b-frames.mp4"), tmp_path / f"{n}.mp4") for n in range(90)]
    is_starting, may_start, left = threading.Event(), threading.Event(), list(copies)
    engine = run_pool.RunPool._on_engine

    def on_engine(*given):
        assert is_starting.wait(20)
        left.pop()
        if not left:
            may_start.set()
        return engine(*given)

    monkeypatch.setattr(run_pool.RunPool, "_on_engine", on_engine)
    monkeypatch.setattr(
        process_pool.DecodingProcess, "prepare", lambda *_: is_starting.set() or may_start.wait(20)
    )
    _, loader = load_all(VideoFolder(copies, 2, sampling="uniform"), kernel_device, num_workers=4)
    assert loader.stats()["decoded"]["nvdec"] == 90


def test_few_engines_have_spare_sessions():
    assert list(map(nvdec.sessions_for, (1, 2, 5, 7))) == [3, 4, 7, 10]


def test_a_run_that_nvdec_fails_on_goes_to_pyav(made, tmp_path, host_gpu, monkeypatch):
    emulation.emulate(monkeypatch, host_gpu)
    path = shutil.copy(made("b-frames.mp4"), tmp_path / f"{emulation.HostNvdec.FAILS}.mp4")
    with pytest.warns(UserWarning, match="NVDEC fails on .*told to"):
        clips, loader = load_all(VideoFolder([path], 2, sampling="uniform"), "cuda")
    assert videos.numbers_shown(clips[0]) == [19, 20] and loader.stats()["decoded"]["cpu"] == 1


def test_a_named_decoder_that_is_missing_is_an_error(made, kernel_device, monkeypatch):
    monkeypatch.setattr(nvdec, "_open", lambda _: "libnvcuvid.so.1 is missing")
    dataset = VideoFolder([made("b-frames.mp4")], 2, sampling="uniform")
    with pytest.raises(RuntimeError, match=r'"nvdec" is not available: libnvcuvid'):
        load_all(dataset, kernel_device, decoder="nvdec")
    with pytest.warns(UserWarning, match="PyAV decodes every clip"):
        assert videos.numbers_shown(load_all(dataset, kernel_device)[0][0]) == [19, 20]


def test_the_plan(paths, kernel_device):
    dataset = VideoFolder(paths, 4, 11, transform=train(), layout="CTHW")
    plan = td.DataLoader(dataset, 5, num_workers=2, device=kernel_device).explain().splitlines()
    assert plan[0] == "source   VideoFolder, 6 clips of 6 videos"
    assert plan[1].startswith("decode   NVDEC")
    assert plan[3].startswith("output   float32 [5, 3, 4, 48, 48]")


def test_the_plan_names_the_decoder_of_each_codec(made, host_gpu, monkeypatch):
    def line(*names, **options):
        dataset = torch.utils.data.ConcatDataset(VideoFolder([made(name)]) for name in names)
        return td.DataLoader(dataset, device="cuda", **options).explain().splitlines()[1]

    emulation.emulate(monkeypatch, host_gpu)
    assert line("mpeg4.avi") == "decode   PyAV on all cores for mpeg4 (1 video)"
    assert line("slices.mp4", decoder="cpu") == "decode   PyAV on all cores for h264 (1 video)"
    assert line("mjpeg.avi", "slices.mp4", "b-frames.ts", "tiny.mp4", "hevc-open-gop.mp4") == (
        "decode   NVDEC emulated for h264 (2 videos), hevc (1 video); PyAV on all cores for "
        "mjpeg (1 video), h264 (1 video: this GPU does not take its size)"
    )
    assert line("open-gop.mp4") == "decode   NVDEC emulated for h264 (1 video)"


def test_the_plan_says_which_keyframes_nvdec_does_not_start_at(made, tmp_path, kernel_device):
    exact, inexact = bytes.fromhex("060601c4"), bytes.fromhex("06060184")  # recovery points
    data = Path(made("open-gop.mp4")).read_bytes()
    (path := tmp_path / "a.mp4").write_bytes(data.replace(exact, inexact))
    assert data.count(exact) == 3
    line = td.DataLoader(VideoFolder([path]), device=kernel_device).explain().splitlines()[1]
    assert line.endswith("h264 (1 video: from each keyframe that does not promise exact frames)")


@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
@pytest.mark.parametrize("mix", [v2.MixUp, v2.CutMix])
def test_clips_are_mixed_as_torchvision_mixes_videos(paths, device, mix, layout):
    options = {"sampling": "uniform", "labels": range(6), "transform": train()}
    mixer = v2.RandomChoice([mix(num_classes=6, alpha=9.0)])
    given = []
    monitored = v2.Compose([lambda batch: given.append(torch.manual_seed(3)) or batch, mixer])
    dataset = VideoFolder(paths, 2, layout=layout, **options)
    (clips, labels), _ = batches(dataset, device, batch_transform=monitored)
    (plain, classes), _ = batches(VideoFolder(paths, 2, **options), device)
    torch.manual_seed(3)
    expected, soft = mixer(tv_tensors.Video(plain.cpu()), classes.cpu())
    order = [1 + "TCHW".index(name) for name in layout]
    assert type(clips) is torch.Tensor and len(given) == 2 and soft.max() < 1
    torch.testing.assert_close(clips.cpu(), expected.as_subclass(torch.Tensor).permute(0, *order))
    torch.testing.assert_close(labels.cpu(), soft)


def test_an_abandoned_epoch_leaves_no_thread(paths, kernel_device):
    loader = td.DataLoader(VideoFolder(paths, 2, transform=EXACT), 3, device=kernel_device)
    before = set(threading.enumerate())
    for _ in range(5):
        next(iter(loader))
    assert set(threading.enumerate()) <= before


def test_an_epoch_may_be_collected_on_a_decoding_thread(made, kernel_device, monkeypatch):
    dataset = VideoFolder([made("b-frames.mp4")], 2)
    before, held, dropped, decode = (
        set(threading.enumerate()),
        [],
        threading.Event(),
        readers.decode,
    )

    def dropping(run, *rest):
        if run.frames[0] == 2 and dropped.wait(20):
            held.clear()
        return decode(run, *rest)

    monkeypatch.setattr(readers, "decode", dropping)
    monkeypatch.setattr(read_ahead, "_MOST_FRAMES", 0)
    held.append(iter(td.DataLoader(dataset, device=kernel_device, decoder="cpu")))
    next(held[0])
    dropped.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive()
    assert not held


def frame_folders(root, sizes):
    for name, size in enumerate(sizes):
        (root / str(name)).mkdir()
        for number in range(7):
            image = Image.fromarray(videos.picture(number, *size))
            image.save(root / f"{name}/{number + 8}.jpg", subsampling=number % 3)
    return root


@pytest.mark.parametrize("pad", ["edge", "zeros"])
def test_folders_of_frames(tmp_path, kernel_device, pad):
    root = frame_folders(tmp_path, [(48, 40), (33, 57)])
    dataset = FrameFolder(root, 3, 2, step=1, pad=pad, sampling="centered", transform=EXACT)
    expected = batches(dataset, "cpu")
    assert_same(batches(dataset, kernel_device), expected)
    assert_same(batches(dataset, kernel_device, memory_format=torch.channels_last), expected)


@pytest.mark.parametrize("fault", ["size", "empty"])
def test_a_bad_frame_fails_its_clips_alone(tmp_path, device, fault):
    bad = frame_folders(tmp_path, [(48, 40)]) / "0/11.jpg"
    Image.new("RGB", (48, 42)).save(bad) if fault == "size" else bad.write_bytes(b"")
    clips, loader = load_all(FrameFolder(tmp_path, 2), device, on_error="skip")
    assert [videos.numbers_shown(clip) for clip in clips] == [[0, 1], [4, 5], [6, 6]]
    assert [(one["path"], one["index"]) for one in loader.stats()["bad_samples"]] == [(str(bad), 1)]
