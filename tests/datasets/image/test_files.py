"""Which datasets take the fast path, and that they give what they give under torch's loader."""

import copy
import functools
import multiprocessing

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.datasets.folder import default_loader
from torchvision.datasets.vision import StandardTransform

import torchdali as td
from tests.helpers import assert_as_torch, picture, small
from torchdali.datasets.image.files import _SINGLE_IMAGE, files_of


def assert_fast(dataset, device, workers=0):
    """Pass `workers` where the dataset has no `target_transform`, which is to run in them."""
    assert_as_torch(dataset, device, 5, True)
    loader = td.DataLoader(dataset, 5, num_workers=workers, device=device)
    children, batches = set(multiprocessing.active_children()), iter(loader)
    next(batches)
    assert set(multiprocessing.active_children()) <= children
    assert loader.stats()["augmented"] == {"gpu": 5, "cpu": 0}


def unmade(kind, **attributes):
    """One of torchvision's datasets, without the download that its constructor needs."""
    dataset = object.__new__(kind)
    defaults = {"loader": default_loader, "transform": small(), "target_transform": abs}
    vars(dataset).update(defaults, **attributes)
    return dataset


@pytest.mark.parametrize("name", _SINGLE_IMAGE)
def test_torchvisions_datasets_with_a_loader(name, folder, kernel_device):
    paths = sorted(folder.glob("*/*"))
    names, labels = list(map(str, paths)), list(range(-12, 0))
    pairs, by_name = list(zip(names, labels, strict=True)), dict(zip(names, labels, strict=True))
    attributes = {
        "root": "/",
        **{"_image_files": paths, "_labels": labels, "_samples": pairs},
        **{"ids": names, "annotations": by_name, "photos": names, "captions": labels},
        **{"imgs": pairs, "transforms": StandardTransform(small(), abs)},
    }
    if name == "INaturalist":
        attributes |= {"index": [(0, path) for path in names], "all_categories": [""]}
        attributes |= {"target_type": ["full"]}
    if name == "LFWPeople":
        attributes |= {"data": names, "targets": labels, "_loader": default_loader}
    assert_fast(unmade(getattr(datasets, name), **attributes), kernel_device)


def test_folders_and_lists(folder, kernel_device):
    theirs = datasets.ImageFolder(folder, small(), lambda target: target + 10)
    before = copy.copy(vars(theirs))
    assert_fast(theirs, kernel_device)
    assert vars(theirs) == before
    assert_fast(unmade(datasets.ImageNet, samples=theirs.samples), kernel_device)

    ours = td.datasets.ImageFolder(folder, small())
    assert (ours.classes, ours.imgs, ours.targets) == (theirs.classes, theirs.imgs, theirs.targets)
    assert_fast(ours, kernel_device, workers=2)
    names = [path.relative_to(folder) for path in sorted(folder.glob("*/*"))]
    labels = [{"box": torch.rand(4), "weight": number / 2} for number in range(12)]
    assert_fast(td.datasets.ImageList(names, labels, small(), root=folder), kernel_device, 2)


def test_subsets_and_concatenations(folder, kernel_device):
    first = datasets.ImageFolder(folder, small())
    cropped = v1.Compose([v1.CenterCrop(20), small()])
    second = datasets.ImageFolder(folder, cropped, lambda target: -target)
    parts = data.random_split(first, [7, 5])
    joined = data.ConcatDataset([parts[0], second, data.Subset(first, torch.tensor([3, -1]))])
    for dataset in (parts[1], joined, data.Subset(joined + parts[1], range(1, 26, 2))):
        assert_fast(dataset, kernel_device, workers=2 if dataset is parts[1] else 0)
    assert_as_torch(joined, kernel_device, batch_sampler=[[-1, 0, -21, 8]])
    with pytest.raises(IndexError):
        list(td.DataLoader(joined, sampler=[21], device=kernel_device))


class WithIndex(datasets.ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Shifted(data.Subset):
    def __getitems__(self, indices):
        return [self.dataset[index + 1] for index in indices]


def test_a_dataset_that_does_anything_else_keeps_its_behaviour(folder, device):
    plain = datasets.ImageFolder(folder, small())
    grey = datasets.ImageFolder(folder, small(), loader=lambda p: Image.open(p).convert("L"))
    for dataset in (WithIndex(folder, small()), grey, Shifted(plain, range(5))):
        assert files_of(dataset) is None and files_of(plain + dataset) is None
        assert_as_torch(dataset, device, 4)


def test_functions_that_a_script_has_replaced_are_called(folder, device, monkeypatch):
    def replaced(owner, name, change):
        original = getattr(owner, name)
        return functools.wraps(original)(lambda *arguments: change(original(*arguments)))

    plain = datasets.ImageFolder(folder, small())
    listed = td.datasets.ImageList(*zip(*plain.samples, strict=True), small())
    for owner, name, change in (
        (datasets.folder, "pil_loader", lambda image: image.rotate(90)),
        (datasets.DatasetFolder, "__getitem__", lambda sample: sample[::-1]),
        (data.Subset, "__getitems__", lambda samples: samples[::-1]),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, replaced(owner, name, change))
            for dataset in (data.Subset(plain, range(6)), listed):
                assert_as_torch(dataset, device, 3)


def test_inaturalist_keeps_a_grey_file_grey(tmp_path, device):
    species = tmp_path / "2021_valid" / "00000_a_b_c_d_e_f_g"
    species.mkdir(parents=True)
    picture(0).convert("L").save(species / "grey.jpg")
    assert_as_torch(datasets.INaturalist(tmp_path, "2021_valid", transform=small()), device)


def test_mistaken_arguments(folder):
    with pytest.raises(ValueError, match="2 paths and 1 label\\."):
        td.datasets.ImageList(["a", "b"], [0])
    with pytest.raises(TypeError, match="in order"):
        td.datasets.ImageList(["a"], {"a": 0})
    with pytest.raises(TypeError, match="ImageFolder"):
        td.datasets.ImageList(folder)
    with pytest.raises(ValueError, match="default loader"):
        td.datasets.ImageFolder(folder, loader=Image.open, exif_transpose=True)
