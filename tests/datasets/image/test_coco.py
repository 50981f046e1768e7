import json
import pickle
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as codec
from torchvision import datasets
from torchvision.transforms import v2

import torchdali as td
from tests.coco import UNANNOTATED, rewrite, write_coco
from tests.helpers import assert_same
from torchdali.datasets.image.coco_masks import paint


@pytest.fixture
def coco(tmp_path):
    return write_coco(tmp_path)


def wrapped(coco, target_keys=None, **options):
    dataset = datasets.CocoDetection(*coco, **options)
    return datasets.wrap_dataset_for_transforms_v2(dataset, target_keys)


def assert_same_target(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        assert type(ours[key]) is type(value)
        if isinstance(value, torch.Tensor):
            assert_same(ours[key], value)
            assert vars(ours[key]) == vars(value)  # a box's format and canvas
        else:
            assert ours[key] == value


def marked(target):
    return {**target, "marked": True}


def fixed():
    return v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((24, 32)), v2.ToImage()])


@pytest.mark.parametrize("keys", [None, "all", ["masks"], {"labels", "bbox", "iscrowd"}, ()])
def test_samples_are_those_of_the_wrapped_dataset(coco, keys):
    ours, theirs = td.datasets.CocoDetection(*coco, target_keys=keys), wrapped(coco, keys)
    assert ours.ids == theirs.ids and ours.coco.anns == theirs.coco.anns
    assert isinstance(ours, datasets.CocoDetection)
    for (image, target), expected in zip(pickle.loads(pickle.dumps(ours)), theirs, strict=True):
        assert image.tobytes() == expected[0].tobytes()
        assert_same_target(target, expected[1])


@given(
    arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.integers(0, 1))
)
def test_any_run_length_mask_is_painted_whole(mask):
    encoded, painted = codec.encode(np.asfortranarray(mask)), np.zeros_like(mask)
    paint(painted, {**encoded, "counts": encoded["counts"].decode()})
    assert (painted == mask).all()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [{"transforms": fixed()}, {"transform": fixed(), "target_transform": marked}],
    ids=["joint", "apart"],
)
def test_under_the_loader(coco, device, options, workers):
    keys = "image_id", "boxes", "masks", "labels"
    dataset = td.datasets.CocoDetection(*coco, **options, target_keys=keys)
    loader = td.DataLoader(
        dataset, 6, collate_fn=td.list_collate, device=device, num_workers=workers
    )
    ((images, targets),) = loader
    for image, target, expected in zip(
        images, targets, wrapped(coco, keys, **options), strict=True
    ):
        assert_same(image, expected[0])
        assert_same_target(target, expected[1])
    assert "Resize(24, 32)" in loader.explain()


def test_a_transform_of_the_image_alone_runs_on_the_kernels(coco, kernel_device):
    dataset = td.datasets.CocoDetection(*coco, fixed())
    loader = td.DataLoader(dataset, 6, collate_fn=td.PadCollate(), device=kernel_device)
    assert next(iter(loader))[0].shape == (6, 3, 24, 32)
    assert loader.stats()["augmented"]["gpu"] == 6


def test_replaced_transforms_reach_persistent_workers(coco, device):
    dataset = td.datasets.CocoDetection(*coco, transforms=(first := fixed()))
    assert dataset.transforms is first
    options = {"collate_fn": td.PadCollate(), "num_workers": 1, "persistent_workers": True}
    loader = td.DataLoader(dataset, 6, device=device, **options)
    assert [batch[0].shape for batch in loader] == [(6, 3, 24, 32)]
    dataset.transforms = v2.Compose([v2.Resize((8, 9)), v2.ToImage()])
    ((images, targets, _),) = loader
    assert images.shape == (6, 3, 8, 9) and targets[0]["boxes"].canvas_size == (8, 9)


def test_a_transform_replaced_inside_the_pair(coco):
    dataset = td.datasets.CocoDetection(*coco, fixed())
    dataset.transforms.transform = v2.Resize((8, 9))
    assert dataset[0][0].size == (9, 8)


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_bad_images(coco, device, on_error):
    root, _ = coco
    (root / "7.jpg").unlink()
    (root / f"{UNANNOTATED}.jpg").write_text("no image")
    (root / "139.jpg").write_bytes((root / "139.jpg").read_bytes()[:-600])
    dataset = td.datasets.CocoDetection(*coco, transforms=fixed())
    loader = td.DataLoader(dataset, 6, collate_fn=td.list_collate, device=device, on_error=on_error)
    if on_error == "raise":
        with pytest.raises(td.DecodeError, match=r"7\.jpg \(sample 1\): the file is missing"):
            list(loader)
        return
    ((images, targets),) = loader
    assert len(images) == {"skip": 3, "replace": 6}[on_error]
    assert {target["image_id"] for target in targets} == {0, 58, 1000}
    for image, target in zip(images, targets, strict=True):
        assert_same(image, dataset[dataset.ids.index(target["image_id"])][0])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(coco, encoding, capsys):
    expected = td.datasets.CocoDetection(*coco).coco.dataset
    coco[1].write_text(coco[1].read_text().replace("\\u00e9", "é"), encoding)
    assert td.datasets.CocoDetection(*coco).coco.dataset == expected
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b'{\n"images": [{"id"', "line 2: this is not valid JSON"),
        ('{"images": "é"}'.encode("cp1252"), "UTF-8"),
        (b'[{"image_id": 1, "score": 0.5}]', 'no "images"'),
        (b'{"images": {"1": "a.jpg"}}', '"images" is not a list'),
    ],
)
def test_a_file_that_is_not_coco(tmp_path, content, message):
    if content:
        (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(td.AnnotationError, match=rf"(?s)bad\.json.*{message}"):
        td.datasets.CocoDetection(tmp_path, tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"file_name": None}, r'images\[2\] has "file_name": null'),
        ("images", {"id": 7}, "7.jpg and 20.jpg both have the id 7"),
        ("images", {"id": "20"}, "others are strings"),
        ("annotations", {"bbox": [1, 2, 3]}, r'annotations\[2\] has "bbox": \[1, 2, 3\]'),
        ("annotations", {"bbox": [1, 2, 3, "4"]}, "four numbers"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "NaN"),
        ("annotations", {"bbox": [1, 2, 3, 1e39]}, "four numbers"),
        ("annotations", {"bbox": [1, 2, 3, 10**400]}, "four numbers"),
        ("annotations", {"category_id": float("nan")}, 'leave "labels" out'),
        ("annotations", {"category_id": "cup"}, 'leave "labels" out'),
        ("annotations", {"segmentation": []}, 'leave "masks" out'),
        ("annotations", {"area": None}, 'leave "area" out'),
        ("annotations", {"segmentation": [[1, 2]]}, "three points"),
        ("annotations", {"segmentation": {"size": [2, 2], "counts": [4]}}, r"size is \[2, 2\]"),
    ],
)
def test_a_bad_entry(coco, section, change, message):
    rewrite(coco[1], lambda content: content[section][2].update(change))
    with pytest.raises(td.AnnotationError, match=rf"(?s)instances\.json.*{message}"):
        list(td.datasets.CocoDetection(*coco, target_keys="all"))


def test_fields_that_no_key_needs_may_be_missing(coco):
    expected = wrapped(coco)[0][1]
    rewrite(coco[1], lambda content: [one.pop("segmentation") for one in content["annotations"]])
    assert_same_target(td.datasets.CocoDetection(*coco)[0][1], expected)
    rewrite(coco[1], lambda content: content.pop("annotations"))
    assert td.datasets.CocoDetection(*coco)[0][1] == {"image_id": 0}


def test_repeated_annotation_ids_do_not_move_boxes_between_images(coco):
    expected = [target for _, target in wrapped(coco)]
    rewrite(coco[1], lambda content: [one.update(id=1) for one in content["annotations"]])
    with pytest.warns(UserWarning, match="17 of 18 annotations .* the id of a later one"):
        dataset = td.datasets.CocoDetection(*coco)
    for (_, target), theirs in zip(dataset, expected, strict=True):
        assert_same_target(target, theirs)


def test_annotations_of_no_image_are_counted(coco):
    rewrite(coco[1], lambda content: content["annotations"][0].update(image_id="7"))
    with pytest.warns(UserWarning, match="1 of 18 annotations .* left out.*'7'"):
        td.datasets.CocoDetection(*coco)


@pytest.mark.parametrize("keys", ["boxes", ["box"], 3])
def test_unknown_target_keys(coco, keys):
    with pytest.raises(ValueError, match="target_keys must be"):
        td.datasets.CocoDetection(*coco, target_keys=keys)


def test_without_pycocotools(coco, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools.coco", None)
    with pytest.raises(ImportError, match=r"pip install .torchdali\[coco\]"):
        td.datasets.CocoDetection(*coco)


def compressed(*counts):
    return codec.frPyObjects({"size": [4, 4], "counts": counts}, 4, 4)["counts"].decode()


@pytest.mark.parametrize(
    ("outline", "cause"),
    [
        ([[0, 0, 1e8, 0, 1e8, 1e8]], "the coordinate 1e\\+08"),
        ([[0, 0, 2, 0, 2, 2], [0, 0, float("nan"), 0, 2, 2]], "the coordinate nan"),
        ([[0, 0, 2, 0, 2, -float("inf")]], "the coordinate -inf"),
        ([[0, 0, 9e4, 0] * 3] * 2, "1,080,000 pixels long"),
        ({"size": [4, 4], "counts": [5, 5]}, "cover 10 of the image's 16"),
        ([{"size": [4, 4], "counts": [5, 5]}], "cover 10 of"),
        ({"size": [4, 4], "counts": []}, "cover 0 of"),
        ({"size": [4, 4], "counts": [5, 2**32 + 11]}, "cover 4,294,967,312 of"),
        ({"size": [4, 4], "counts": [20, -4]}, "negative"),
        ({"size": [4, 4], "counts": [7.5, 8.5]}, "no whole number"),
        ({"size": [4, 4], "counts": compressed(5, 5, 2, 1)}, "cover 13 of"),
        ({"size": [4, 4], "counts": compressed(5, 40)}, "cover 45 of"),
        ({"size": [4, 4], "counts": compressed(5, 11) + "P"}, "damaged"),
        ({"size": [4, 4], "counts": ""}, "damaged"),
    ],
)
def test_a_segmentation_that_would_crash_or_leave_pixels_unset(tmp_path, outline, cause):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    content = {"images": [{"id": 1, "file_name": "a.png"}]}
    content["annotations"] = [{"id": 7, "image_id": 1, "segmentation": outline}]
    (tmp_path / "c.json").write_text(json.dumps(content))
    dataset = td.datasets.CocoDetection(tmp_path, tmp_path / "c.json", target_keys=["masks"])
    with pytest.raises(td.AnnotationError, match=f"annotation 7 .*{cause}"):
        dataset[0]


@given(st.lists(st.integers(0, 70_000), min_size=1, max_size=9).filter(sum))
def test_long_compressed_runs_are_painted(counts):
    size = [1, sum(counts)]
    text = codec.frPyObjects({"size": size, "counts": counts}, *size)["counts"].decode()
    paint(mask := np.zeros(size, np.uint8), {"size": size, "counts": text})
    assert np.array_equal(mask[0], np.repeat(np.arange(len(counts)) % 2, counts))


def test_a_list_of_run_lengths_with_more_runs_than_pixels():
    parts = [[0] * 1_000_000 + [1, 1, 2], [3, 1]]
    paint(mask := np.zeros((2, 2), np.uint8), [{"size": [2, 2], "counts": one} for one in parts])
    assert mask.tolist() == [[0, 0], [1, 1]]


def test_many_polygons_are_all_painted():
    corners = [(x, y) for x in range(0, 40, 2) for y in range(0, 30, 2)]
    squares = [[x, y, x + 1, y, x + 1, y + 1, x, y + 1] for x, y in corners]
    paint(mask := np.zeros((30, 40), np.uint8), squares)
    assert mask[::2, ::2].all() and mask.sum() == 300
