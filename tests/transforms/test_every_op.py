"""Each row of the table: kernel against twin, and twin and draw against torchvision's object."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch.utils._pytree import tree_leaves, tree_map
from torchvision.transforms import v2

import torchdali as td
from tests.helpers import Deferring, as_is, picture, unzip
from tests.transforms.cases import CASES, OURS, STARTS, combinations, name_of

EVERY = CASES | OURS


@pytest.fixture(scope="module")
def small_photos(photo_paths):
    """Of odd and even sides, one of them dull, so that stretching its contrast shows."""
    photos = []
    for number, path in enumerate(photo_paths[:: len(photo_paths) // 8][:8]):
        with Image.open(path) as image:
            photos.append(image.convert("RGB").resize((70 - 3 * number, 37 + 5 * number)))
    return [photos[0].point(lambda value: 60 + value // 3), *photos[1:]]


def as_tensors(result):
    return tree_map(
        lambda x: v2.functional.to_image(x) if isinstance(x, Image.Image) else x, result
    )


class Labelled(Deferring):
    def __getitem__(self, index):
        return self.transform(self.items[index], index)


def load(images, transform, device, dataset=Deferring):
    """Each sample's views, on the CPU."""
    seed = torch.Generator().manual_seed(0)
    loader = td.DataLoader(
        dataset(images, transform, as_is),
        len(images),
        collate_fn=unzip,
        device=device,
        generator=seed,
    )
    ((results, _),) = loader
    return [[view.cpu() for view in tree_leaves(as_tensors(one))] for one in results], loader


def assert_close(ours, theirs, bound):
    ours, theirs = tree_leaves(ours), tree_leaves(theirs)
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    (share, levels), level = bound, 1 if ours[0].dtype == torch.uint8 else 1 / 255
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.isfinite().all() and other.isfinite().all()
    errors = torch.cat(
        [(a.double() - b.double()).abs().flatten() for a, b in zip(ours, theirs, strict=True)]
    )
    assert (errors <= levels * level).double().mean() >= share


def chain_for(name, T, start):
    steps = [*STARTS[start](T), EVERY[name].make(T)]
    if name == "OnGpu":  # which stacks the batch
        steps.insert(0, T.CenterCrop(30))
    return T.Compose([*steps, v2.PILToTensor()] if start == "pil" else steps)


@pytest.mark.parametrize("name, T, start", combinations(EVERY), ids=name_of)
def test_kernel_against_twin(name, T, start, small_photos, kernel_device):
    transform, case = chain_for(name, T, start), EVERY[name]
    images = small_photos * (8 if "Aug" in name else 2)
    dataset = Labelled if name in OURS else Deferring
    ours, loader = load(images, transform, kernel_device, dataset)
    assert loader.stats()["augmented"] == {"gpu": len(images), "cpu": 0}
    twins, _ = load(images, transform, "cpu", dataset)
    assert_close(ours, twins, case.on_pil if start == "pil" else case.on_tensors)


def features(views):
    """Numbers that together tell a result's size, colours, sharpness and geometry."""
    found = []
    for view in views:
        pixels = view.double().numpy() / (255 if view.dtype == torch.uint8 else 1)
        height, width = pixels.shape[1:]
        y, x = np.indices((height, width)) / np.array([height, width])[:, None, None] - 0.5
        moments = [(pixels[0] * weight).mean() for weight in (x, y, x * y, x * x, y * y)]
        edges = [np.abs(np.diff(pixels, axis=axis)).mean() for axis in (1, 2)]
        found += height, width, *pixels.mean((1, 2)), pixels.std(), *moments, *edges
    return np.round(found, 6)


def first_starts(cases):
    return [row for row in combinations(cases) if row[2] == cases[row[0]].starts[0]]


@pytest.mark.parametrize("name, T, start", first_starts(CASES), ids=name_of)
def test_results_come_as_torchvisions_do(name, T, start):
    """The draw and the twin together, with nothing of ours on torchvision's side."""
    image = picture(3, 31, 26).point(lambda value: 20 + value * 3 // 4)
    transform = chain_for(name, T, start)
    count = 2 if name.startswith(("Five", "Ten", "Grayscale")) else 500
    torch.manual_seed(0)
    random.seed(0)
    theirs = [features(tree_leaves(transform(image))) for _ in range(count)]
    ours = list(map(features, load([image] * count, transform, "cpu")[0]))
    for mine, other in zip(np.array(ours).T, np.array(theirs).T, strict=True):
        if other.min() == other.max():
            assert (mine == other).all()
        else:
            assert stats.ks_2samp(mine, other, method="asymp").pvalue > 1e-4
