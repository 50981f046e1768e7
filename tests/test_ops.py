import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F
from torchvision.tv_tensors import BoundingBoxes

import torchdali as td
from tests.helpers import MEAN, STD, assert_same, picture
from torchdali.cuda import pipeline
from torchdali.ops import crop_resize_normalize, operators


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    """The images' device."""
    if request.param == "emulated":
        gpu = request.getfixturevalue("host_gpu")
        monkeypatch.setattr(operators, "_gpu_of", lambda _: gpu)
    return "cuda" if request.param == "cuda" else "cpu"


def expected(image, box, size, flip, mode=InterpolationMode.BILINEAR, dtype=torch.float32):
    image = F.resized_crop(image, *box, size, mode)
    image = F.hflip(image) if flip else image
    if dtype == torch.uint8:
        return F.pil_to_tensor(image)
    return F.normalize(F.to_tensor(image), MEAN, STD).to(dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16, torch.bfloat16])
def test_decoded_photos_give_torchvisions_batch(photo_paths, place, dtype, monkeypatch):
    monkeypatch.setattr(pipeline, "SCRATCH_BYTES", 1 << 19)
    paths = photo_paths[:9]
    photos = [Image.open(path).convert("RGB") for path in paths]
    boxes = [(n, 2 * n, photo.height // 2, photo.width - 20) for n, photo in enumerate(photos)]
    flips = [n % 2 == 1 for n in range(len(paths))]
    values = {} if dtype == torch.uint8 else {"mean": MEAN, "std": STD}
    images = td.ops.decode_jpeg([np.fromfile(path, np.uint8) for path in paths], place)
    batch = crop_resize_normalize(
        images,
        224,
        boxes=boxes,
        flips=flips,
        dtype=dtype,
        memory_format=torch.channels_last,
        **values,
    )
    assert batch.device == images[0].device
    assert batch.is_contiguous(memory_format=torch.channels_last)
    both = zip(photos, boxes, flips, strict=True)
    assert_same(list(batch), [expected(p, b, [224, 224], f, dtype=dtype) for p, b, f in both])


@st.composite
def crops(draw):
    height, width = draw(st.integers(1, 60)), draw(st.integers(1, 60))
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    box = top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left))
    return picture(0, width, height), box, draw(st.booleans())


@settings(max_examples=60)
@given(
    st.lists(crops(), min_size=1, max_size=5),
    st.lists(st.integers(1, 70), min_size=2, max_size=2),
    st.sampled_from("nearest bilinear bicubic box hamming lanczos".split()).map(InterpolationMode),
    st.booleans(),
)
def test_any_box_size_and_strides(place, cases, size, mode, planar):
    pictures, boxes, flips = zip(*cases, strict=True)
    images = [F.pil_to_tensor(one).to(place) for one in pictures]
    images = [image.contiguous() if planar else image for image in images]
    batch = crop_resize_normalize(
        images, size, boxes=boxes, flips=flips, mean=MEAN, std=STD, interpolation=mode
    )
    assert_same(list(batch), [expected(p, box, size, flip, mode) for p, box, flip in cases])


def test_the_defaults_resize_whole_images_to_floats(place):
    grey = picture(0).convert("L")
    batch = crop_resize_normalize(F.pil_to_tensor(grey).to(place).expand(2, 3, -1, -1), 9)
    assert_same(batch[1], F.to_tensor(F.resize(grey.convert("RGB"), [9, 9])))


IMAGE = torch.zeros(3, 8, 6, dtype=torch.uint8)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"images": []}, "no images"),
        ({"images": [IMAGE, IMAGE.float()]}, r"image 1 is torch.float32 \[3, 8, 6\]"),
        ({"images": [IMAGE.permute(1, 2, 0)]}, r"image 0 is torch.uint8 \[8, 6, 3\]"),
        ({"images": [picture(0)]}, "have to be tensors"),
        ({"size": (0, 4)}, "no size"),
        ({"size": 8.9}, "no size"),
        ({"boxes": BoundingBoxes([[0, 1, 2, 3]], format="XYXY", canvas_size=(8, 6))}, "x first"),
        ({"flips": torch.rand(1)}, "Pass a bool"),
        ({"interpolation": Image.Resampling.BICUBIC}, "has no kernel"),
        ({"boxes": [(0, 1, 8, 6)]}, r"box \[0, 1, 8, 6\] is empty or leaves image 0"),
        ({"boxes": [(-1, 0, 2, 2)]}, "leaves image 0"),
        ({"boxes": [(1, 1, 2**63 - 1, 2)]}, "leaves image 0"),
        ({"boxes": [(0.5, 0, 2, 2)]}, "four whole numbers"),
        ({"flips": [True, False]}, r"a bool for each image, in shape \[1\]"),
        ({"std": (1, 0, 1)}, "no std of 0"),
        ({"mean": (1, 2)}, "1 or 3 values"),
        ({"mean": 0.5, "dtype": torch.uint8}, "cannot hold normalised"),
        ({"dtype": torch.float64}, "has no kernel"),
        ({"interpolation": "area"}, "has no kernel"),
        ({"memory_format": torch.channels_last_3d}, "does not fit"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        crop_resize_normalize(**{"images": [IMAGE], "size": 4, **changes})


def test_arguments_may_be_tensors_and_arrays():
    images = [F.pil_to_tensor(picture(0))] * 2
    plain = crop_resize_normalize(images, 4, boxes=[(1, 2, 9, 8)] * 2, flips=[1, 0], mean=0.5)
    boxes, flips = [torch.tensor([1, 2, 9, 8])] * 2, np.array([True, False])
    options = {"boxes": boxes, "flips": flips, "mean": torch.tensor(0.5), "std": np.ones(3)}
    assert_same(crop_resize_normalize(images, torch.tensor(4), **options), plain)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_cuda_graph_is_refused():
    images = [IMAGE.cuda()]
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="CUDA graph"):
        crop_resize_normalize(images, 4)


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_is_an_operator_that_compiles_into_one_graph(where):
    images = [F.pil_to_tensor(picture(n, 20 + n)).to(where) for n in range(2)]
    boxes = torch.tensor([(1, 2, 9, 9), (0, 0, 20, 5)])
    arguments = images, [7, 5], boxes, None, [0.5], [2.0], "bicubic", torch.float16, True
    torch.library.opcheck(torch.ops.torchdali.crop_resize_normalize, arguments)

    def doubled(images, boxes):
        return 2 * crop_resize_normalize(images, 8, boxes=boxes, mean=MEAN, std=STD)

    compiled = torch.compile(doubled, backend="aot_eager", fullgraph=True)
    for own in (boxes, boxes + 1):
        assert_same(compiled(images, own), doubled(images, own))


@pytest.mark.gpu
def test_it_runs_in_the_order_of_the_current_stream():
    image = torch.zeros(3, 9, 9, dtype=torch.uint8, device="cuda")
    crop_resize_normalize([image], 4)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert crop_resize_normalize([image.fill_(255)], 4).min() == 1
