"""A PNG that is opened while recording stays encoded, in its own mode and with Pillow's values."""

import io
import itertools
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageOps, PngImagePlugin
from torch.utils import data as torch_data
from torchvision import transforms as v1
from torchvision.io import decode_image

import torchdali as td
from tests import png_writer
from tests.helpers import assert_same, encode, picture
from tests.png_writer import KINDS, chunk, write
from tests.recording.pillow_programs import described
from tests.recording.test_pillow_files import assert_as_pillow, held_as
from torchdali.media.image.png_header import has_right_crcs, png_header
from torchdali.recording.recorded import recorded_of, replay
from torchdali.recording.recorder import Recorder, recording

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")
SIZE = 67, 45


def opened(data):
    return Image.open(io.BytesIO(data))


def assert_lazy(make, held="bytes"):
    with recording(Recorder()):
        ours = make()
    assert held_as(ours) == held
    assert np.array_equal(replay(recorded_of(ours)), make())
    assert described(ours) == described(make())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_kind_is_converted_on_the_gpu(kind, mode):
    data = write(SIZE, *kind, interlaced=mode == "L", seed=3)
    held = "pixels" if kind == (0, 16) else "bytes"
    assert_lazy(lambda: opened(data).copy().convert(mode), held)
    assert_as_pillow(lambda: described(ImageOps.mirror(opened(data))))


def test_real_files(data):
    paths = sorted((data / "formats").glob("mask_labelme*.png")) + sorted(data.glob("images/*.png"))
    for path in paths:
        assert_as_pillow(lambda path=path: described(ImageOps.flip(Image.open(path))))
    assert_lazy(lambda: ImageOps.flip(Image.open(paths[0])))


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
@pytest.mark.parametrize("alphas", [b"", b"\0", b"\7"])
def test_a_palette_image_keeps_its_indices_and_its_colours(depth, alphas):
    data = write(SIZE, 3, depth, depth == 2, seed=1, before=alphas and chunk(b"tRNS", alphas))

    def moved():
        return ImageOps.expand(opened(data).resize((30, 70)), 3, 200).crop((1, 2, 30, 40))

    assert_lazy(moved)
    assert_lazy(lambda: moved().convert("RGB"))
    assert_as_pillow(lambda: described(opened(data).convert("RGBA").convert("RGB")))


@pytest.mark.parametrize("colour", [0, 3])
def test_a_palette_that_is_put_in_before_loading_counts(colour):
    def recoloured():
        (image := opened(write(SIZE, colour))).putpalette(bytes(range(255, 0, -1)))
        return described(image.convert("RGB")), described(image)

    assert_as_pillow(recoloured)


def exif():
    (turned := Image.Exif())[274] = 6
    return chunk(b"eXIf", turned.tobytes()[6:])


@pytest.mark.parametrize(
    "after",
    [
        b"",
        chunk(b"tEXt", b"key\0a text") + chunk(b"prIv", b"?") + exif(),
        chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(2 << 20))),
        chunk(b"tRNS", b"\0"),
    ],
    ids=["nothing", "notes", "too long a text", "transparency"],
)
@pytest.mark.parametrize("piece", [500, 1 << 20])
def test_what_follows_the_data_is_read_on_loading(after, piece):
    def look():
        found, file = [], io.BytesIO(write(SIZE, 3, after=after, piece=piece) + b"more")
        image = Image.open(file)
        found += [file.tell(), image.info.copy()]
        try:
            image.load()
        except ValueError as error:
            found.append(str(error))
        found += [file.tell(), image.fp is None, image.info.copy(), image.private_chunks]
        return found, described(ImageOps.exif_transpose(image))

    assert assert_as_pillow(look)[0][1] == {}


def attributes_of(image):
    """Every one that Pillow's own image has, in a form that can be compared."""
    names = sorted(vars(PngImagePlugin.PngImageFile(io.BytesIO(write(SIZE, 3)))).keys() - {"_im"})
    found = {name: getattr(image, name) for name in names}
    found["palette"] = image.palette and dict(vars(image.palette))
    found["png"] = image.png and (image.png.fp is image.fp, image.png.im_tile)
    return {name: one.closed if hasattr(one, "closed") else one for name, one in found.items()}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.parametrize("steps", ["look load look", "load look", "look verify", "verify", "text"])
def test_a_file_of_only_pixels_has_pillows_attributes(tmp_path, kind, by_path, steps):
    (path := tmp_path / "a.png").write_bytes(write(SIZE, *kind, piece=900))

    def run():
        with open(path, "rb") as file, Image.open(path if by_path else file) as image:
            do = {"look": lambda: attributes_of(image), "load": lambda: bool(image.load())}
            do |= {"verify": image.verify, "text": lambda: image.text}
            return [file.tell(), *((do[step](), file.tell()) for step in steps.split())]

    assert len(assert_as_pillow(run)) == 1 + len(steps.split())


def test_pillow_does_not_parse_a_file_of_only_pixels(monkeypatch):
    data = write(SIZE, 3)
    with recording(Recorder()), monkeypatch.context() as patch:
        patch.setattr(PngImagePlugin, "PngStream", None)
        mask = ImageOps.mirror(opened(data))
    assert described(mask) == described(ImageOps.mirror(opened(data)))


def damaged_starts():
    """Each byte before the data is changed, with the CRCs left wrong and then put right."""
    sound = encode(picture(0, *SIZE).quantize(3), "PNG")
    for at, value in itertools.product(range(sound.index(b"IDAT") + 4), (0, 1, 2, 3, 8, 255)):
        yield (data := sound[:at] + bytes([value]) + sound[at + 1 :])
        yield data[:8] + chunk(data[12:16], data[16:29]) + data[33:]
    end = sound.index(b"IDAT") - 4
    for length in (0, 1, 4, 768, 771):
        yield sound[:33] + chunk(b"PLTE", bytes(length)) + sound[end:]
    yield from (sound[:length] for length in range(8, end + 9))


@pytest.mark.parametrize("tolerant", [False, True])
def test_a_damaged_start_fails_in_the_call_in_which_pillow_does(tolerant, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)

    def opening(data):
        return (image := opened(data)).mode, image.size, image.info

    for data in damaged_starts():
        assert_as_pillow(lambda data=data: opening(data))
        assert_as_pillow(lambda data=data: described(opened(data).copy()))


@pytest.mark.parametrize(
    "data",
    [write((32, 32), 2), encode(picture(0), "PNG", save_all=True, append_images=[picture(1)])],
    ids=["tiny", "animated"],
)
def test_pillow_decodes_some_at_once(data):
    assert_lazy(lambda: opened(data).copy(), "pixels")


def test_a_cmyk_jpeg_is_made_grey_on_the_gpu_too():
    assert_lazy(lambda: opened(encode(picture(0).convert("CMYK"))).convert("L"))


@pytest.mark.filterwarnings("ignore:The image decoding and encoding capabilities")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind[0] != 3 or kind[1] == 8])
def test_torchvision_gives_its_own_pixels(kind):
    sound = write(SIZE, *kind, interlaced=kind[0] == 0)

    def decoded(data, mode):
        image = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), mode)
        held.append(held_as(image))
        return image.dtype, image.is_contiguous(), image.tolist()

    held = []
    for mode in ("UNCHANGED", "RGB"):
        with recording(Recorder()):
            ours = decoded(sound, mode)
        assert ours == decoded(sound, mode)
    assert held.count("bytes") == 2 * (kind in ((0, 8), (2, 8)))
    wrong_crc = sound[:-13] + bytes([sound[-13] ^ 1]) + sound[-12:]
    # That one is left to torchvision, of which some builds crash on it.
    assert [has_right_crcs(one, png_header(one)) for one in (sound, wrong_crc)] == [True, False]


class Segmentation:
    def __init__(self, folder, damaged=()):
        self.folder = folder
        for index in range(len(self)):
            picture(index, *SIZE).save(folder / f"{index}.image", "JPEG" if index % 4 else "PNG")
            colour, depth = [(3, 8), (0, 8), (3, 4)][index % 3]
            mask = write(SIZE, colour, depth, seed=index)
            if index in damaged:
                rows = b"\5" + png_writer.random_rows(SIZE)[1:]
                mask = png_writer.assemble(SIZE, png_writer.deflate(rows))
            (folder / f"{index}.png").write_bytes(mask)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        image = Image.open(self.folder / f"{index}.image").convert("RGB")
        box, size = v1.RandomResizedCrop.get_params(image, (0.1, 1), (0.7, 1.4)), [24, 28]
        try:
            mask = Image.open(self.folder / f"{index}.png").copy()
        except OSError:
            mask = Image.new("L", SIZE, 255)
        image = v1.functional.resized_crop(image, *box, size)
        mask = v1.functional.resized_crop(mask, *box, size, v1.InterpolationMode.NEAREST)
        mask = v1.functional.pad(v1.functional.hflip(mask), 2, 255)
        return v1.functional.pil_to_tensor(image), v1.functional.pil_to_tensor(mask).long()


def epoch_of(loader):
    torch.manual_seed(0)
    return list(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_gpu_decodes_images_and_masks(kernel_device, tmp_path, workers):
    dataset = Segmentation(tmp_path)
    loader = td.DataLoader(dataset, 4, num_workers=workers, device=kernel_device)
    assert_same(epoch_of(loader), epoch_of(torch_data.DataLoader(dataset, 4, num_workers=workers)))
    assert loader.stats()["decoded"].get("cuda") == 2 * len(dataset)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_dataset_sees_the_error_of_a_mask_that_only_looks_whole(
    kernel_device, tmp_path, workers
):
    dataset = Segmentation(tmp_path, damaged=[9])
    loader = td.DataLoader(dataset, 4, num_workers=workers, device=kernel_device)
    masks = torch.cat([one for _, one in loader])  # which needs them all on one device
    assert [bool((mask == 255).all()) for mask in masks] == [index == 9 for index in range(12)]


class Resizing:
    def __init__(self, files, use):
        self.files, self.use = files, use

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.use(opened(self.files[index]).convert("RGB").resize((8, 8)))


@pytest.mark.filterwarnings("ignore:Most images are made on the CPU")
@pytest.mark.parametrize(("use", "decoder"), [(v1.ToTensor(), "cuda"), (np.array, "cpu")])
def test_each_file_is_counted_by_format_and_decoder(kernel_device, use, decoder):
    image = picture(0, *SIZE)
    files = [encode(image.convert(mode), "PNG") for mode in ("RGB", "P", "RGBA")]
    files += [encode(image, progressive=True), encode(image), *[encode(image, "WEBP")] * 2]
    loader = td.DataLoader(Resizing(files, use), 4, num_workers=1, device=kernel_device)
    assert len(list(loader)) == 2 and sum(loader.stats()["decoded"].values()) == len(files)
    assert loader.stats()["formats"] == {
        "PNG": {decoder: 3},
        "WEBP": {"cpu": 2},
        "progressive JPEG": {decoder: 1},
        "JPEG": {decoder: 1},
    }
