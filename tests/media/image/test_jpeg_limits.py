"""A JPEG with thousands of scans, or with too few bits for its size, is never decoded."""

import io
import struct

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile
from torchvision import transforms as v1

import torchdali as td
from tests.helpers import Deferring, encode, load_all, picture, pillow_pixels
from tests.jpeg_writer import Kind, segment
from tests.progressive_writer import Scan, write_progressive
from torchdali.cli.inspection import inspect_image
from torchdali.media.image.jpeg_header import jpeg_header
from torchdali.media.image.jpeg_limits import MAX_SCANS, excess
from torchdali.recording.recorder import Recorder, recording


def claiming(file, width, height):
    at = file.index(b"\xff\xc2" if b"\xff\xc2" in file else b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


def with_scans(count, file=None):
    file = file or encode(picture(0).convert("L"), progressive=True)
    last = file[file.rindex(b"\xff\xda") : -2]
    return file[:-2] + last * (count - file.count(b"\xff\xda")) + file[-2:]


def as_arithmetic(file):
    """Any bytes are a valid arithmetic code."""
    return file.replace(b"\xff\xc0", b"\xff\xc9", 1).replace(b"\xff\xc2", b"\xff\xca", 1)


REFUSED = {
    "arithmetic": (as_arithmetic(claiming(encode(picture(0)), 13000, 13000)), "claims 13,000 x"),
    "sequential": (claiming(encode(picture(0)), 13000, 13000), "13,000 x 13,000 pixels take"),
    "progressive": (claiming(encode(picture(0), progressive=True), 9000, 9000), "9,000 pixels"),
    "scans": (with_scans(3000), "limit of 256 scans"),
}


class Opening:
    def __init__(self, path, read):
        self.path, self.read = path, read

    def __len__(self):
        return 2

    def __getitem__(self, _):
        return self.read(self.path)


@pytest.fixture(params=REFUSED)
def refused(request, tmp_path, monkeypatch):
    """A file's path, and its error. Pillow fails the test if it is asked to decode the file."""
    original = ImageFile.ImageFile.load

    def load(image):
        if image.size != (75, 75):  # of the decoder's check at its first use
            pytest.fail("Pillow was asked to decode it")
        return original(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    file, cause = REFUSED[request.param]
    (path := tmp_path / "refused.jpg").write_bytes(file)
    return str(path), cause


pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")


@pytest.mark.parametrize("decoder", ["cuda", "cpu"])
def test_a_folder_refuses_it(refused, kernel_device, decoder):
    dataset = td.datasets.ImageList([refused[0]], transform=v1.PILToTensor())
    with pytest.raises(td.DecodeError, match=f"refused.jpg.*{refused[1]}"):
        load_all(dataset, kernel_device, decoder=decoder)


def by_pillow(path):
    with Image.open(path) as image:
        return v1.PILToTensor()(image.convert("RGB"))


@pytest.mark.parametrize("read", [by_pillow, lambda path: torchvision.io.decode_image(path)])
def test_a_recorded_dataset_refuses_it(refused, kernel_device, read):
    with pytest.raises(td.DecodeError, match=f"refused.jpg.*{refused[1]}"):
        load_all(Opening(refused[0], read), kernel_device)


def test_so_does_all_that_decodes_without_a_gpu(refused):
    path, cause = refused
    assert cause in inspect_image(False, path).bad
    with pytest.raises(td.DecodeError, match=cause):
        td.EncodedImage(path).decode()
    with pytest.raises(td.DecodeError, match=cause):
        load_all(td.datasets.ImageList([path], transform=v1.PILToTensor()), "cpu")


@given(
    st.tuples(st.integers(1, 900), st.integers(1, 900)),
    st.sampled_from(["L", "RGB", "CMYK"]),
    st.integers(0, 2),
    st.booleans(),
)
def test_a_flat_image_has_enough_bits(size, mode, subsampling, progressive):
    options = {"subsampling": subsampling, "progressive": progressive, "optimize": True}
    file = encode(Image.new(mode, size, (128,) * len(mode)), **options)
    assert excess(file) is None and jpeg_header(file).size == size
    assert excess(claiming(file, 4 * size[0] + 400, 4 * size[1] + 400))


@pytest.mark.parametrize("progressive", [False, True])
def test_the_limit_on_arithmetic_coding(progressive):
    file = encode(Image.new("L", (8, 8)), progressive=progressive)
    assert excess(as_arithmetic(claiming(file, 4096, 4096))) is None
    large = as_arithmetic(claiming(file, 4096, 4104))
    assert "at least 4,104 bytes" in excess(large)
    assert excess(large[:-2] + bytes(4104) + large[-2:]) is None


def test_both_decoders_have_the_same_limit(kernel_device):
    script = [Scan((c,), at, at, 0, 0) for c in range(4) for at in range(64)]
    kind = Kind(9, 9, ((1, 1),) * 4)
    one_more = [*script[:-1], Scan((3,), 63, 63, 0, 1), Scan((3,), 63, 63, 1, 0)]
    files = [write_progressive(kind, script), write_progressive(kind, one_more)]
    assert len(script) == MAX_SCANS
    for decoder in ("cuda", "cpu"):
        options = {"decoder": decoder, "on_error": "skip", "max_bad_share": 1.0}
        (image,), loader = load_all(Deferring(files, v1.PILToTensor()), kernel_device, **options)
        assert torch.equal(image, pillow_pixels(files[0]))
        assert loader.stats()["decoded"][decoder] == 1


def test_only_the_images_own_scans_count():
    file, markers = with_scans(MAX_SCANS), b"\xff\xda\0\2" * 300
    noted = file[:-2] + segment(0xFE, markers) + file[-2:] + markers
    assert excess(noted) is None
    assert excess(with_scans(1000, encode(picture(0)))) is None  # libjpeg reads only the first
    assert excess(with_scans(MAX_SCANS + 1).replace(b"\xff\xda", b"\xff\x01\xff\xff\xda"))


def test_a_script_may_ask_for_what_there_is_of_a_cut_file(kernel_device, monkeypatch):
    whole = encode(picture(0, 800, 600))
    cut = whole[: whole.index(b"\xff\xda") + 300]
    assert excess(cut)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    (image,), _ = load_all(Deferring([cut], v1.PILToTensor()), kernel_device)
    assert torch.equal(image, pillow_pixels(cut))
    with recording(Recorder()):
        recorded = Image.open(io.BytesIO(cut)).convert("RGB")
    assert torch.equal(v1.PILToTensor()(recorded), image)
    assert excess(REFUSED["sequential"][0]) and excess(REFUSED["scans"][0])


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4), st.integers(0))
def test_any_bytes_get_an_answer(changes, end):
    file = bytearray(encode(picture(0), progressive=True))
    for at, value in changes:
        file[at] = value
    file = bytes(file[: end % 2000])
    assert excess(file) == excess(memoryview(file))
