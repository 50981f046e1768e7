"""`cache="ram"`: later epochs are the same without the disk, and a scratch file is never stale."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import transforms as T

import torchdali as td
from tests import videos
from tests.datasets.shards.test_videos import clip_of, in_tar
from tests.files import rewrite_unseen, without_change_times
from tests.helpers import (
    Deferring,
    assert_same,
    encode,
    no_batch_left_behind,
    picture,
    small,
    train_recipe,
    unzip,
)
from torchdali.cuda import pipeline
from torchdali.io import cached_files
from torchdali.io.ram_cache import shared_cache, using
from torchdali.media.video import video_file

BUDGET = 8 << 20
pytestmark = pytest.mark.usefixtures("own_job")


def epoch(dataset, device, **options):
    generator = torch.Generator().manual_seed(0)
    return list(td.DataLoader(dataset, 5, device=device, generator=generator, **options))


def assert_kept(dataset, device, folder, **options):
    expected = epoch(dataset, device, **options)
    options.update(cache="ram", cache_bytes=BUDGET)
    assert_same(epoch(dataset, device, **options), expected)
    first = shared_cache(BUDGET).stats()
    shutil.rmtree(folder)
    assert_same(epoch(dataset, device, **options), expected)
    second = shared_cache(BUDGET).stats()
    assert second["misses"] == first["misses"] > 0 and second["hits"] > first["hits"]
    return second


@pytest.mark.parametrize("workers", [0, 1])
def test_a_folder(folder, device, workers):
    picture(1).save(folder / "class0/other.png")
    picture(2).save(folder / "class1/progressive.jpg", progressive=True)
    (exif := picture(3).getexif())[0x0112] = 6
    picture(3).save(folder / "class2/turned.jpg", exif=exif)
    size = sum(path.stat().st_size for path in folder.glob("*/*"))
    dataset = td.datasets.ImageFolder(folder, train_recipe(size=16), exif_transpose=True)
    stats = assert_kept(dataset, device, folder, num_workers=workers, shuffle=True)
    assert stats == {"bytes": size, "budget": BUDGET, "hits": 15, "misses": 15}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_of_ones_own(folder, device, workers):
    dataset = Deferring(sorted(folder.glob("*/*")), train_recipe(size=16))
    assert_kept(dataset, device, folder, num_workers=workers)


def test_members_of_a_shard(folder, device):
    members = in_tar(folder / "shard.tar", sorted(folder.glob("*/*")))
    dataset = Deferring(members, small(), lambda one: td.EncodedImage.unread(one, False, "a"))
    assert_kept(dataset, device, folder)


@pytest.mark.parametrize("kind", ["folder", "lone", "shard"])
def test_videos(made, tmp_path, device, monkeypatch, kind):
    monkeypatch.setattr(video_file, "_BLOCK_BYTES", 1000)
    (folder := tmp_path / "videos").mkdir()
    paths = [
        shutil.copy(made(name), folder) for name in ("b-frames.mp4", "b-frames.ts", "mpeg4.avi")
    ]
    if kind == "folder":
        dataset = td.datasets.VideoFolder(paths, 2, 9)
    elif kind == "lone":
        dataset = Deferring(paths, None, lambda path: td.EncodedClip(path, [30, 2]))
    else:
        dataset = Deferring(
            in_tar(folder / "a.tar", paths), None, lambda one: clip_of(one, [30, 2])
        )
    assert_kept(dataset, device, folder)


@pytest.mark.parametrize("damage", ["flipped", "zeroed", "cut"])
@pytest.mark.parametrize("kind", ["images", "videos"])
def test_damaged_entries_are_read_again(tmp_path, made, device, kind, damage):
    paths = [tmp_path / f"{seed}.png" for seed in range(3)]
    for seed, path in enumerate(paths):
        picture(seed).save(path)
    dataset = td.datasets.ImageList(paths, transform=small())
    if kind == "videos":
        dataset = td.datasets.VideoFolder([made("mpeg4.avi")], 2, 9)
    expected, cache = epoch(dataset, device), shared_cache(BUDGET)
    for _ in range(2):
        epoch(dataset, device, cache="ram")
    data = np.fromfile(cache.data_path, np.uint8)
    data[::501] ^= 4
    {"flipped": data, "zeroed": 0 * data, "cut": data[:9]}[damage].tofile(cache.data_path)
    for _ in range(3):
        misses = cache.stats()["misses"]
        assert_same(epoch(dataset, device, cache="ram"), expected)
    assert cache.stats()["misses"] == misses


def test_the_native_reader_takes_sound_entries_of_any_length(tmp_path, kernel_device):
    lengths = 4096, 4101, 12287, 12288, 12289, 24576, 100_003
    for length in lengths:
        data = encode(picture(0)) + np.random.default_rng(length).bytes(length)
        (tmp_path / f"{length}.jpg").write_bytes(data[:length])
    dataset = td.datasets.ImageList(sorted(tmp_path.iterdir()), transform=small())
    loader = td.DataLoader(dataset, 7, device=kernel_device, cache="ram", cache_bytes=BUDGET)
    assert_same(list(loader), list(loader))
    assert not loader.stats()["decoded"]["cpu"] and shared_cache(BUDGET).stats()["hits"] == 7


def test_without_change_times_a_new_loader_gets_a_rewritten_image(tmp_path, device, monkeypatch):
    without_change_times(monkeypatch)
    dataset = td.datasets.ImageList([path := tmp_path / "a.bmp"], transform=small())
    for seed in 0, 1, 1:
        picture(seed).save(path)
        assert_same(epoch(dataset, device, cache="ram", cache_bytes=BUDGET), epoch(dataset, device))
    assert shared_cache(BUDGET).stats()["hits"] == 1


@pytest.mark.parametrize("cached", [False, True])
def test_without_change_times_a_rewritten_video_is_noticed(tmp_path, monkeypatch, cached):
    without_change_times(monkeypatch)
    paths = [
        Path(videos.write(tmp_path / f"{count}.avi", "rawvideo", size=(16, 8), ticks=range(count)))
        for count in (2, 3)
    ]
    short, long, path = paths[0].read_bytes(), paths[1].read_bytes(), paths[0]
    path.write_bytes(short.ljust(len(long), b"\0"))
    with using(shared_cache(BUDGET) if cached else None):
        old = td.datasets.VideoFolder([path], 1, labels=[0])
        assert len(old) == len(td.Video(path)) == 2
        path.write_bytes(long)
        assert len(td.datasets.VideoFolder([path], 1, labels=[0])) == len(td.Video(path)) == 3
        with pytest.raises(td.DecodeError, match="has changed since it was indexed"):
            old[0]


def test_what_does_not_fit_is_read_from_the_disk(folder, device):
    dataset = td.datasets.ImageFolder(folder, small())
    for _ in range(2):
        assert_same(epoch(dataset, device, cache="ram", cache_bytes=12_000), epoch(dataset, device))
    stats = shared_cache(12_000).stats()
    assert 0 < stats["hits"] < 12 and stats["hits"] + stats["misses"] == 24


def test_a_batch_that_is_read_in_parts(folder, kernel_device, monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_READ_BUFFER", 4000)
    assert_kept(td.datasets.ImageFolder(folder, small()), kernel_device, folder)


def test_a_missing_file_is_looked_for_again(tmp_path, device):
    dataset = td.datasets.ImageList([tmp_path / "late.jpg"], transform=small())
    with pytest.raises(td.DecodeError, match=r"late\.jpg.*the file is missing"):
        epoch(dataset, device, cache="ram", cache_bytes=BUDGET)
    picture(0).save(tmp_path / "late.jpg")
    assert_same(epoch(dataset, device, cache="ram"), epoch(dataset, device))


def test_a_relative_path_is_another_file_in_another_folder(tmp_path, device, monkeypatch):
    dataset = td.datasets.ImageList(["a.jpg"], transform=small())
    for number in range(2):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        picture(number).save("a.jpg")
        assert_same(epoch(dataset, device, cache="ram", cache_bytes=BUDGET), epoch(dataset, device))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("how", ["in place", "renamed"])
def test_a_new_loader_gets_rewritten_files_and_keeps_the_others(tmp_path, device, how, workers):
    paths = [tmp_path / name for name in ("0.jpg", "1.bmp", "2.jpg")]
    for seed, path in enumerate(paths):
        picture(seed).save(path)
        os.truncate(path, 100_000)
    dataset = td.datasets.ImageList(paths, transform=small())
    options = {"cache": "ram", "cache_bytes": BUDGET, "num_workers": workers}
    epoch(dataset, device, **options)
    for path in paths[:2]:
        picture(9).save(other := path.with_stem("other"))
        rewrite_unseen(path, other.read_bytes().ljust(100_000, b"\0"), how)
    assert_same(epoch(dataset, device, **options), epoch(dataset, device))
    assert shared_cache(BUDGET).stats()["bytes"] == 5 * 100_000


def test_a_file_that_is_written_while_it_is_read_is_not_taken_for_the_new_one(tmp_path):
    path, reading = tmp_path / "a", cached_files.Reading(shared_cache(BUDGET))
    path.write_bytes(b"new")
    versions = [reading.check_of(str(path), data).version for data in (b"old", b"ne", b"new")]
    assert [one == cached_files.version_of(str(path)) for one in versions] == [False, False, True]


def after_the_start(path, cache):
    """The clock of files may lag by a tick."""
    while os.stat(path).st_ctime < cache.began:
        os.chmod(path, 0o600)


def test_a_scratch_image_is_never_stale(tmp_path, device):
    files, scratch = [encode(picture(seed)) for seed in range(7)], tmp_path / "scratch.jpg"
    scratch.write_bytes(files[-1])
    cache = shared_cache(BUDGET)

    def through_scratch(file):
        scratch.write_bytes(file)
        after_the_start(scratch, cache)
        return td.EncodedImage(scratch)

    options = {"cache": "ram", "collate_fn": unzip}
    expected = epoch(Deferring(files, T.PILToTensor()), device, **options)
    for _ in range(2):
        dataset = Deferring(files, T.PILToTensor(), through_scratch)
        assert_same(epoch(dataset, device, **options), expected)


@pytest.mark.parametrize("how", ["replaced", "linked"])
def test_an_old_path_that_gets_another_image_is_never_stale(tmp_path, how):
    files, path = [tmp_path / f"{seed}.bmp" for seed in range(3)], tmp_path / "current"
    for seed, file in enumerate(files):
        picture(seed).save(file)
        os.utime(file, ns=(0, 0))
    with using(shared_cache(BUDGET)):
        images = []
        for file in files:
            (shutil.copy2 if how == "replaced" else os.symlink)(file, tmp_path / "next")
            os.replace(tmp_path / "next", path)
            images.append(td.EncodedImage(path))
        assert [one.decode().tobytes() for one in images] == [
            picture(n).tobytes() for n in range(3)
        ]


def test_a_scratch_video_with_the_same_size_and_time_is_never_stale(tmp_path):
    scratch = videos.write(tmp_path / "a.avi", "rawvideo", size=(16, 8), ticks=range(2))
    dark, light = (bytes(videos.planes_of(frame)) for frame in videos.sequential(scratch))
    first = Path(scratch).read_bytes()
    with using(shared_cache(BUDGET)):
        for number, data in enumerate([first, first.replace(dark, light)]):
            Path(scratch).write_bytes(data)
            os.utime(scratch, ns=(0, 0))
            assert videos.numbers_shown(td.EncodedClip(scratch, [0]).decode()) == [number]


def test_a_video_that_changes_does_not_keep_its_batch_alive(tmp_path):
    path = videos.write(tmp_path / "a.avi", "rawvideo")
    dataset = td.datasets.VideoFolder([path], 1, labels=[0])
    options = {"on_error": "skip", "device": "cpu", "cache": "ram", "cache_bytes": BUDGET}
    list(td.DataLoader(dataset, 1, sampler=[0], **options))
    os.utime(path, ns=(0, 0))
    loader = td.DataLoader(dataset, 2, sampler=[0, 20], **options)
    with no_batch_left_behind():
        assert [len(clips) for clips, _ in loader] == [1]


def test_a_video_that_changes_is_never_a_mix_of_two(tmp_path, capfd):
    path = videos.write(tmp_path / "a.avi", "rawvideo")
    dataset = td.datasets.VideoFolder([path], 1)
    with using(shared_cache(BUDGET)):
        first = dataset[0][0]
        os.utime(path, ns=(0, 0))
        assert torch.equal(dataset[0][0], first)
        with pytest.raises(td.DecodeError, match="has changed since it was indexed"):
            dataset[20]
    assert not capfd.readouterr().err
