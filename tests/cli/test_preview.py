import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models, transforms, tv_tensors
from torchvision.transforms import v2

from tests import videos
from tests.coco import write_coco
from tests.helpers import MEAN, STD, picture, train_recipe
from torchdali.cli import main, pictures, recipes
from torchdali.transforms import MultiView

LAMBDA = pytest.mark.filterwarnings("ignore:torchdali has no kernel for <lambda>")
OWN = """
import torch
from torchvision.transforms import v2

flip = v2.Compose([v2.RandomHorizontalFlip(1), v2.ToImage()])
normalised = v2.Compose([flip, v2.ToDtype(torch.float32, True), v2.Normalize([0.3] * 3, [0.1] * 3)])
views = lambda image: [image, flip(image)]
flat = lambda image: flip(image).flatten()
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    (tmp_path / "own_recipes.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def captions(monkeypatch):
    """Each captioned picture with its text."""
    seen, captioned = [], pictures.captioned
    monkeypatch.setattr(pictures, "captioned", lambda *pair: seen.append(pair) or captioned(*pair))
    return seen


def sheet(*arguments):
    assert main(["preview", *map(str, arguments)]) == 0
    with Image.open("preview.png") as image:
        return np.asarray(image)


@pytest.fixture
def one(tmp_path):
    (folder := tmp_path / "one" / "cats").mkdir(parents=True)
    picture(0, 120, 100).save(folder / "a.png")
    return folder.parent


@pytest.mark.parametrize("name", ["own_recipes.py:flip", "own_recipes:normalised"])
def test_the_picture_has_the_transforms_pixels(one, name):
    pixels = sheet(one, "--transform", name, "--count", 1)
    assert (pixels[:100] == np.asarray(picture(0, 120, 100))[:, ::-1]).all()
    assert pixels[100:].min() < 100  # the caption


@LAMBDA
def test_views_are_side_by_side(one):
    pixels = sheet(one, "--transform", "own_recipes.py:views", "--count", 1)[:100]
    assert (pixels[:, :120] == picture(0, 120, 100)).all() and (pixels == pixels[:, ::-1]).all()


@pytest.mark.parametrize("name", [name for name in recipes.NAMES if name != "ssd"])
def test_the_seed_decides_the_sheet(folder, name):
    first, again, other = (
        sheet(folder, "--transform", name, "--count", 3, "--seed", seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_each_sample_has_its_own_label(tmp_path, captions):
    for name in ("red", "blue/deeper", "lime"):
        (folder := tmp_path / "colours" / name).mkdir(parents=True)
        Image.new("RGB", (99, 99), name.split("/")[0]).save(folder / "a.png")
    sheet(tmp_path / "colours", "--transform", "none", "--count", 7)
    assert len(captions) == 7 and {text for _, text in captions} == {"red", "blue", "lime"}
    assert all(image == Image.new("RGB", (99, 99), text) for image, text in captions)


def test_a_clip_is_a_row_of_frames(tmp_path, captions):
    (folder := tmp_path / "clips" / "waving").mkdir(parents=True)
    videos.write(folder / "a.mp4")
    picture(0).save(folder / "a.jpg")
    row = sheet(folder.parent, "--transform", "none", "--count", 1, "--clip-len", 4, "--stride", 3)
    frames = np.stack([row[:144, 162 * at : 162 * at + 160] for at in range(4)])
    assert np.diff(videos.numbers_shown(frames.transpose(0, 3, 1, 2))).tolist() == [3, 3, 3]
    assert row.shape[1] == 4 * 162 - 2 and captions[0][1] == "waving"


def test_boxes_masks_and_keypoints_are_drawn_where_the_transform_puts_them(tmp_path):
    (tmp_path / "black").mkdir()
    Image.new("RGB", (640, 400)).save(tmp_path / "black" / "a.png")
    common = {"image_id": 1, "category_id": 1}
    outlined = {"bbox": [40, 100, 200, 200], "segmentation": [[40, 100, 240, 100, 40, 300]]}
    pointed = {"bbox": [400, 200, 200, 160], "keypoints": [500, 280, 2, 0, 0, 0]}
    annotations = [{"id": 1, **common, **outlined}, {"id": 2, **common, **pointed}]
    content = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": annotations}
    (tmp_path / "a.json").write_text(json.dumps(content))
    pixels = sheet("black", "--coco", "a.json", "--transform", "own_recipes.py:flip", "--count", 1)
    drawn = pixels[:200, ::-1].max(2)  # at half the size, and flipped back
    assert drawn[100, 20] == drawn[150, 70] == drawn[140, 200] == 255 and drawn[100, 15] == 0
    assert 0 < drawn[70, 40] < 200 and drawn[130, 100] == 0
    assert drawn[:30].max() == 0
    if hasattr(tv_tensors, "KeyPoints"):
        assert drawn[140, 250] == 255


@pytest.mark.parametrize("name", ["none", "train", "geometry", "ssd"])
def test_recipes_with_boxes_show_the_annotated_images(tmp_path, captions, name):
    root, file = write_coco(tmp_path)
    sheet(root, "--coco", file, "--transform", name, "--count", 5)
    assert {text for _, text in captions} == {f"image {one}" for one in (0, 7, 58, 139, 1000)}


def test_a_bad_file_is_named_and_left_out(one, captions, capsys):
    (one / "cats" / "bad.jpg").write_text("no image")
    sheet(one, "--count", 2)
    assert len(captions) == 1 and "bad.jpg is left out" in capsys.readouterr().err


def test_the_data_folder_is_written_to_only_on_request(one, monkeypatch, capsys):
    monkeypatch.chdir(one)
    assert main(["preview", "."]) == 1
    assert "--out" in capsys.readouterr().err and not (one / "preview.png").exists()
    assert sheet(".", "--out", "preview.png", "--count", 1).shape[1] == 224


@LAMBDA
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "not a folder"),
        ("empty", "no image or video"),
        ("one --out sheet.txt", "must end in"),
        ("one --coco own_recipes.py", "not valid JSON"),
        ("one --transform ssd", "without --coco"),
        ("one --coco a.json --transform trivial", "with --coco"),
        ("one --transform gone.py:flip", "no file gone.py"),
        ("one --transform gone.module:flip", "no module 'gone.module'"),
        ("one --transform own_recipes.py:flop", "no `flop`"),
        ("one --transform own_recipes.py:v2.Resize", "ready to call"),
        ("one --transform own_recipes.py:flat", "nothing to picture"),
    ],
)
def test_mistakes_get_a_message(one, tmp_path, capsys, arguments, message):
    (tmp_path / "empty").mkdir()
    assert main(["preview", *arguments.split()]) == 1
    assert message in capsys.readouterr().err


def test_normalize_is_found_in_presets_and_wrappers():
    preset = models.ResNet18_Weights.DEFAULT.transforms()
    wrapper = MultiView([torch.nn.Sequential(v2.Normalize(MEAN, STD))] * 2)
    for transform in (train_recipe(), preset, wrapper):
        assert pictures.normalisation_in(transform) == (MEAN, STD)
    twice = transforms.Compose([train_recipe(), transforms.Normalize(0.5, 0.5)])
    assert pictures.normalisation_in(twice) is None


def test_values_of_unknown_range_are_rescaled():
    (shown,) = pictures.pictures_of(torch.tensor([[[-2.0, 0.0, 3.0]]]), None)
    assert np.asarray(shown)[0, :, 1].tolist() == [0, 102, 255]
