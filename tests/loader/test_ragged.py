import collections
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import torchdali as td
from tests.helpers import assert_same, picture

SIZES = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=6)
LAYOUTS = {
    "contiguous": lambda image: image,
    "channels-last": lambda image: image.movedim(-3, -1).contiguous().movedim(-1, -3),
    "cropped": lambda image: pad(image, (1, 2, 3, 1))[..., 3:-1, 1:-2],
}


def padded(tensors, multiple, fill):
    height, width = (
        math.ceil(max(one.shape[axis] for one in tensors) / multiple) * multiple
        for axis in (-2, -1)
    )
    margins = ((0, width - one.shape[-1], 0, height - one.shape[-2]) for one in tensors)
    return torch.stack([pad(*pair, value=fill) for pair in zip(tensors, margins, strict=True)])


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@given(
    sizes=SIZES,
    leading=st.sampled_from([(1,), (3,), (2, 3)]),
    mask_leading=st.sampled_from([(), (1,)]),
    dtype=st.sampled_from([torch.uint8, torch.float16, torch.float32]),
    layouts=st.lists(st.sampled_from(list(LAYOUTS)), min_size=1, max_size=2),
    multiple=st.integers(1, 16),
    fill=st.integers(0, 255),
)
def test_padding_is_that_of_each_sample_alone(
    place, sizes, leading, mask_leading, dtype, layouts, multiple, fill
):
    torch.manual_seed(0)
    images = [torch.randint(256, (*leading, *size)).to(place, dtype) for size in sizes]
    images = [LAYOUTS[layouts[at % len(layouts)]](image) for at, image in enumerate(images)]
    masks = [tv_tensors.Mask(torch.randint(9, (*mask_leading, *size)).to(place)) for size in sizes]
    samples = list(zip(map(tv_tensors.Image, images), masks, strict=True))
    batch = td.PadCollate(multiple, fill, mask_fill=-100)(samples)
    assert_same(
        batch, (padded(images, multiple, fill), padded(masks, multiple, -100), torch.tensor(sizes))
    )
    assert batch[0].is_contiguous() and [one.device.type for one in batch] == [place, place, "cpu"]


@given(SIZES, st.integers(1, 4))
def test_lists_hold_the_samples_own_objects(sizes, arity):
    samples = [tuple(torch.empty(size) for _ in range(arity)) for size in sizes]
    columns = td.list_collate(samples)
    assert type(columns) is tuple and [type(column) for column in columns] == [list] * arity
    for row, sample in enumerate(samples):
        assert all(column[row] is field for column, field in zip(columns, sample, strict=True))


def test_lists_of_other_samples():
    Pair = collections.namedtuple("Pair", "image target")
    assert td.list_collate([{"a": 1, "b": 2}, {"b": 4, "a": 3}]) == {"a": [1, 3], "b": [2, 4]}
    assert td.list_collate([Pair(1, 2), Pair(3, 4)]).target == [2, 4]
    assert td.list_collate(["ab", "cd"]) == ["ab", "cd"]
    with pytest.raises(ValueError, match="different keys"):
        td.list_collate([{"a": 1}, {"a": 1, "b": 2}])
    with pytest.raises(ValueError, match="numbers of fields: 2 and 3"):
        td.list_collate([(1, 2), (1, 2, 3)])


def test_labels_are_collated_and_objects_stay_a_list():
    boxes = tv_tensors.BoundingBoxes(torch.ones(2, 4), format="XYXY", canvas_size=(30, 40))
    samples = [(picture(0), 3, {"labels": 1}, boxes, []), (picture(1), 5, {}, boxes, [{"id": 1}])]
    images, labels, dicts, all_boxes, raw, _ = td.PadCollate()(samples)
    assert_same(images[1], v2.functional.pil_to_tensor(picture(1)))
    assert_same(labels, torch.tensor([3, 5]))
    assert dicts == [{"labels": 1}, {}] and raw == [[], [{"id": 1}]] and all_boxes[1] is boxes
    assert td.PadCollate()([picture(0)])[1].tolist() == [[30, 40]]


def test_what_cannot_be_padded():
    image = torch.zeros(3, 4, 5, dtype=torch.uint8)
    with pytest.raises(ValueError, match="multiple must be"):
        td.PadCollate(0)
    with pytest.raises(ValueError, match=r"mask_fill=-100 does not fit in torch\.uint8"):
        td.PadCollate(mask_fill=-100)([(image, tv_tensors.Mask(image[0]))])
    with pytest.raises(ValueError, match=r"\[3\] and \[1\]"):
        td.PadCollate()([(image, 0), (image[:1], 0)])
    with pytest.raises(TypeError, match="list_collate"):
        td.PadCollate()([{"image": image}])


class Operators(TorchDispatchMode):
    """Those that are not views, and so would launch a kernel."""

    def __init__(self):
        super().__init__()
        self.called = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.called += [] if function.is_view else [function]
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_the_operators_do_not_grow_with_the_batch(layout):
    called = []
    for count in (2, 40):
        images = [LAYOUTS[layout](torch.zeros(3, 5 + at, 50 - at)) for at in range(count)]
        samples = [(image, tv_tensors.Mask(image[0].long())) for image in images]
        with Operators() as operators:
            td.PadCollate(8)(samples)
        called.append(operators.called)
    assert called[0] == called[1] and called[0]


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_padding_does_not_wait_for_the_gpu():
    samples = [(torch.ones(3, 5 + at, 50 - at, device="cuda"), at) for at in range(8)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        images = td.PadCollate(8)(samples)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(images, padded([image for image, _ in samples], 8, 0))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_under_both_loaders(folder, device, memory_format):
    dataset = ImageFolder(folder, v2.Compose([v2.Resize(20), v2.ToImage()]))
    images, labels = zip(*dataset, strict=True)
    sizes = torch.tensor([image.shape[1:] for image in images])
    for collate, expected in (
        (td.PadCollate(8, 114), (padded(images, 8, 114), torch.tensor(labels), sizes)),
        (td.list_collate, (list(images), list(labels))),
    ):
        options = {"batch_size": 12, "collate_fn": collate, "num_workers": 1}
        assert_same(list(torch.utils.data.DataLoader(dataset, **options)), [expected])
        ours = td.DataLoader(dataset, **options, device=device, memory_format=memory_format)
        assert_same(list(ours), [expected])


@pytest.mark.gpu
@pytest.mark.parametrize("move_all", [False, True])
def test_many_small_labels_keep_their_values(photo_paths, move_all):
    labels = [{"a": torch.arange(n), "b": torch.full((n % 3, 2), n / 2)} for n in range(20)]
    dataset = td.datasets.ImageList(photo_paths[:1] * 20, labels, v2.ToImage())
    ((_, loaded),) = td.DataLoader(dataset, 20, collate_fn=td.list_collate, move_all=move_all)
    torch.testing.assert_close(loaded, labels, rtol=0, atol=0, check_device=False)
    assert all(one["a"].is_cuda if move_all else one["a"].is_pinned() for one in loaded[1:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.int64])
def test_large_labels_are_stacked_and_pinned_as_torch_does(photo_paths, device, dtype):
    labels = list((3 * torch.rand(4, 16, 700)).to(dtype))
    for own in (labels, [one.T for one in labels], [*labels[:3], labels[3].double()]):
        dataset = td.datasets.ImageList(photo_paths[:4], own, v2.CenterCrop(8))
        ((images, batch),) = td.DataLoader(dataset, 4, device=device)
        expected = torch.stack(own)
        assert torch.equal(batch, expected) and batch.dtype == expected.dtype
        assert batch.is_pinned() == images.is_cuda
