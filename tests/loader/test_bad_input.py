import contextlib
import gc
import os
import pickle
import struct
import weakref

import pytest
import torch
from PIL import Image, ImageFile
from torchvision import transforms as v1

import torchdali as td
from tests.helpers import (
    Deferring,
    assert_same,
    encode,
    load_all,
    no_batch_left_behind,
    picture,
    pillow_pixels,
    small,
)

SOUND = encode(picture(0, 64, 64), subsampling=0)
_FRAME = SOUND.index(b"\xff\xc0") + 5
BOMB = SOUND[:_FRAME] + struct.pack(">HH", 16000, 16000) + SOUND[_FRAME + 4 :]

FAULTS = {
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "truncated": (lambda path: path.write_bytes(SOUND[:-600]), "truncated"),
    "text": (lambda path: path.write_text("<html>"), "not an image"),
    "missing": (lambda path: None, "is missing"),
    "unreadable": (lambda path: path.symlink_to(path), "cannot be read"),
    "folder": (lambda path: path.mkdir(), "not a regular file"),
    "pipe": (os.mkfifo, "not a regular file"),
    "bomb": (lambda path: path.write_bytes(BOMB), "limit of 178,956,970 pixels"),
}


def files(root, count, bad):
    paths = [root / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(b"" if number in bad else encode(picture(number), subsampling=number % 3))
    return paths


def listed(paths):
    return td.datasets.ImageList(paths, transform=small())


def own(paths):
    return Deferring(paths, small())


def own_that_reads_the_size(paths):
    return Deferring(paths, small(), lambda path: (image := td.EncodedImage(path), image.size)[0])


@pytest.mark.parametrize("make", [listed, own])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_error_comes_at_its_batch_and_the_loader_goes_on(fault, make, device, tmp_path):
    paths, (damage, cause) = files(tmp_path, 8, ()), FAULTS[fault]
    paths[5].unlink()
    damage(paths[5])
    loader = td.DataLoader(make(paths), 2, device=device)
    for _ in range(2):
        batches = iter(loader)
        assert [next(batches)[1].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
        with pytest.raises(
            td.DecodeError, match=f"(?s)5.jpg \\(sample 5\\): .*{cause}.*skip"
        ) as info:
            next(batches)
        assert [labels.tolist() for _, labels in batches] == [[6, 7]]
    error = pickle.loads(pickle.dumps(info.value))
    assert (error.path, error.index, str(error)) == (str(paths[5]), 5, str(info.value))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("make", [listed, own, own_that_reads_the_size])
@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_labels_stay_with_their_images(policy, make, workers, device, tmp_path):
    bad = {0, 1, 2, 4, 9, 10, 11}
    paths = files(tmp_path, 14, bad)
    loader = td.DataLoader(make(paths), 3, on_error=policy, num_workers=workers, device=device)
    batches = list(loader)
    labels = [labels.tolist() for _, labels in batches]
    if policy == "skip":
        assert labels == [[3, 5], [6, 7, 8], [12, 13]]
    else:
        assert list(map(len, labels)) == [3, 3, 3, 3, 2]
        assert {label for batch in labels for label in batch} == set(range(14)) - bad
    for images, labels in batches:
        assert_same(list(images), [listed(paths)[label][0] for label in labels])
    found = [(entry["index"], entry["path"]) for entry in loader.stats()["bad_samples"]]
    assert found == [(number, str(paths[number])) for number in sorted(bad)]


@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_too_many_bad_samples_stop_the_epoch(policy, device, tmp_path):
    dataset = listed(files(tmp_path, 40, range(1, 40, 3)))
    with pytest.raises(td.DecodeError, match=r"11 of 40 samples are bad.*max_bad_share=0\.05"):
        list(td.DataLoader(dataset, on_error=policy, device=device))
    assert (
        len(list(td.DataLoader(dataset, 4, on_error=policy, max_bad_share=0.4, device=device)))
        == 10
    )
    with pytest.raises(td.DecodeError, match="all 3 samples are bad"):
        list(td.DataLoader(listed(files(tmp_path, 3, range(3))), on_error=policy, device=device))


@pytest.mark.parametrize("policy", ["raise", "skip"])
@pytest.mark.parametrize("make", [listed, own_that_reads_the_size])
def test_a_bad_sample_does_not_keep_the_epoch_alive(make, policy, device, tmp_path):
    batches = iter(td.DataLoader(make(files(tmp_path, 12, {0})), 2, on_error=policy, device=device))
    gc.disable()
    try:
        with contextlib.suppress(td.DecodeError):
            next(batches)
        alive = weakref.ref(batches)
        del batches
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("make", [listed, own, own_that_reads_the_size])
def test_a_bad_sample_does_not_keep_its_batch_alive(make, device, tmp_path):
    paths = [tmp_path / f"{fault}.jpg" for fault in FAULTS]
    for path, (damage, _) in zip(paths, FAULTS.values(), strict=True):
        damage(path)
    dataset = make(paths + files(tmp_path, 4, ()))
    with no_batch_left_behind():
        assert len(load_all(dataset, device, on_error="skip")[0]) == 4


def test_a_collate_fn_may_change_a_replacement_in_place(device, tmp_path):
    def double(samples):
        return [image.mul_(2) for image, _ in samples]

    dataset = listed(files(tmp_path, 4, {1, 2, 3}))
    loader = td.DataLoader(dataset, 2, collate_fn=double, on_error="replace", device=device)
    assert_same(list(loader), [[2 * dataset[0][0]] * 2] * 2)


def test_the_pixel_limit_is_pillows(device, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    with pytest.raises(td.DecodeError, match=r"(?s)limit of 4,000 pixels.*MAX_IMAGE_PIXELS"):
        td.ops.decode_jpeg([SOUND], device)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert td.ops.decode_jpeg([SOUND], device)[0].shape == (3, 64, 64)


def test_pillows_switch_for_truncated_files_holds(device, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(td.ops.decode_jpeg([SOUND[:-600]], device), [pillow_pixels(SOUND[:-600])])


def test_odd_paths(device, tmp_path):
    good = [tmp_path / "a b é.jpg", tmp_path / os.fsdecode(b"\xff.jpg")]
    for path in good:
        path.write_bytes(SOUND)
    paths = [good[0], f"{good[0]}\0", good[1]]
    dataset = td.datasets.ImageList(paths, transform=v1.PILToTensor())
    images, loader = load_all(dataset, device, on_error="skip")
    assert_same(torch.stack(images), pillow_pixels(SOUND).expand(2, -1, -1, -1))
    assert [entry["index"] for entry in loader.stats()["bad_samples"]] == [1]
