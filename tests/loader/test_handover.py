"""When `next()` waits for the GPU, and how long a batch is kept. Real streams are in tests/cuda."""

import types
import weakref

import pytest
import torch

import torchdali as td
from tests.emulation import HostGpu
from tests.helpers import eval_recipe, picture


@pytest.fixture
def waits(monkeypatch):
    """Gets an item whenever the caller waits for its own stream."""
    seen, mark = [], HostGpu.mark

    def marked(gpu, sleeps=True):
        return mark(gpu) if sleeps else types.SimpleNamespace(synchronize=lambda: seen.append(1))

    monkeypatch.setattr(HostGpu, "mark", marked)
    return seen


@pytest.fixture
def photos_of_32(photo_paths):
    return td.datasets.ImageList(photo_paths[:6], transform=eval_recipe(size=32))


def halved(samples):
    return [image.mul_(0.5) for image, _ in samples]


def stacked(samples):
    return [torch.stack([image for image, _ in samples])]


def in_an_object(samples):
    tree = {"children": []}
    tree["children"].append({"parent": tree})
    return types.SimpleNamespace(images=stacked(samples)[0], classes=tree)


@pytest.mark.parametrize(
    ("collate_fn", "count"), [(td.list_collate, 0), (halved, 3), (stacked, 3), (in_an_object, 3)]
)
def test_it_waits_only_where_work_may_be_queued(photos_of_32, emulated, waits, collate_fn, count):
    assert len(list(td.DataLoader(photos_of_32, 2, collate_fn=collate_fn, device=emulated))) == 3
    assert len(waits) == count


def test_decoding_alone_does_not_wait(tmp_path, emulated, waits):
    picture(0).save(path := tmp_path / "a.jpg")  # the host would copy a large one to pin it
    assert len(td.ops.decode_image([path, path], device=emulated)) == 2 and not waits


@pytest.mark.parametrize("collate_fn", [stacked, in_an_object])
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_batch_is_kept_until_the_next(photos_of_32, photo_paths, emulated, collate_fn, is_ours):
    if is_ours:
        loader = td.DataLoader(photos_of_32, 2, collate_fn=collate_fn, device=emulated)
    else:
        collate = td.GpuCollate(photos_of_32.transform, collate_fn=collate_fn, device=emulated)
        samples = [(td.EncodedImage(path), 0) for path in photo_paths[:6]]
        loader = torch.utils.data.DataLoader(samples, 2, collate_fn=collate)
    batch = next(batches := iter(loader))
    images = weakref.ref(batch.pop() if isinstance(batch, list) else vars(batch).pop("images"))
    assert images() is not None
    next(batches)
    assert images() is None
