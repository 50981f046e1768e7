"""Images with targets, and loading any call of a transform."""

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_flatten
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchdali as td
from tests.helpers import assert_same, encode, picture

TARGETS = tv_tensors.BoundingBoxes, tv_tensors.Mask, tv_tensors.KeyPoints


class Calls(torch.utils.data.Dataset):
    """Sample i is `defer(transform)(*arguments(i))`."""

    def __init__(self, transform, arguments, count=4):
        self.transform = td.defer(transform)
        self.arguments = arguments
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.transform(*self.arguments(index))


def loader_of(dataset, device, batch_size=None, collate_fn=list, **options):
    options["generator"] = torch.Generator().manual_seed(0)
    size = batch_size or len(dataset)
    return td.DataLoader(dataset, size, collate_fn=collate_fn, device=device, **options)


def samples_of(dataset, device, *arguments, **options):
    loader = loader_of(dataset, device, *arguments, **options)
    return [sample for batch in loader for sample in batch]


def outside(dataset):
    """What the transform's own objects give."""
    return [dataset[index] for index in range(len(dataset))]


def assert_alike(ours, theirs):
    """In structure, types, values, and what boxes know of themselves."""
    (ours, structure), (theirs, other) = tree_flatten(ours), tree_flatten(theirs)
    assert structure == other
    for mine, wanted in zip(ours, theirs, strict=True):
        assert type(mine) is type(wanted)
        if isinstance(mine, torch.Tensor):
            assert vars(mine) == vars(wanted)
            assert_same(mine.as_subclass(torch.Tensor), wanted.as_subclass(torch.Tensor))
        else:
            assert mine == wanted or (mine != mine and wanted != wanted)


def then_image(*steps):
    return v2.Compose([*steps, v2.ToImage()])


def size_of(index):
    return 45 + index % 4 * 3, 62 - index % 3 * 5


def photo(index):
    return picture(index, *size_of(index)[::-1])


def encoded(index):
    return td.EncodedImage(encode(photo(index)))


def target_of(index):
    """Three objects that do not touch, each with a point at its centre."""
    size = size_of(index)
    corners = torch.tensor([[3, 4, 19, 18], [24, 6, 46, 20], [12, 25, 38, 41]]) + index % 3
    masks = torch.zeros(3, *size, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, corners.tolist(), strict=True):
        mask[top:bottom, left:right] = 1
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    return {
        "boxes": tv_tensors.BoundingBoxes(corners.float(), format="XYXY", canvas_size=size),
        "masks": tv_tensors.Mask(masks),
        "points": tv_tensors.KeyPoints(centres, canvas_size=size),
        "labels": torch.arange(3),
        "id": index,
    }


def annotated(index):
    return encoded(index), target_of(index)


def painted(index):
    """Channel c shows the object with label c."""
    target = target_of(index)
    pixels = np.ascontiguousarray(255 * target["masks"].numpy().transpose(1, 2, 0))
    return Image.fromarray(pixels), target
