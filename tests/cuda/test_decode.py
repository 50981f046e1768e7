import dataclasses
import io
import re
import struct
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision import transforms as v1

import torchdali as td
from tests.emulation import HostNvJpeg, emulate, nvjpeg_function, write_plane
from tests.helpers import (
    Deferring,
    assert_same,
    encode,
    eval_recipe,
    jpegs,
    load_all,
    picture,
    pillow_pixels,
    train_recipe,
)
from tests.jpeg_writer import Kind, write
from torchdali.cuda import decoders, jpeg_decoder, pipeline
from torchdali.cuda.gpu import Gpu, gpu_for
from torchdali.cuda.jpeg_decoder import LAYOUTS
from torchdali.cuda.trial_files import trial_files
from torchdali.loader.options import options_of
from torchdali.native.abi import CONSTANTS
from torchdali.native.library import address_of

REFUSED_BY_PILLOW = {"ljt_monkey12.jpg", "pil_truncated_jpeg.jpg", "suite_32x32x8_dnl.jpg"}


@pytest.fixture(scope="module")
def hybrid():
    gpu = gpu_for(torch.device("cuda", 0))
    return decoders.checked(gpu, jpeg_decoder.nvjpeg(gpu, engines=False))


@pytest.fixture(params=["best", "hybrid"])
def back_end(request, monkeypatch):
    """Installs a back end, and gives the check of an image against Pillow's."""
    if request.param == "hybrid":
        decoder = request.getfixturevalue("hybrid")
        monkeypatch.setattr(decoders, "_nvjpeg", lambda _: decoder)
    exact = decoders.choose(gpu_for(torch.device("cuda", 0)), "nvjpeg").has_engines

    def check(ours, expected, name=""):
        assert ours.shape == expected.shape, name
        error = (ours.cpu().int() - expected).abs()
        assert error.max() <= (0 if exact else 3), name
        # A mean over a few blocks says little.
        assert error.float().mean() <= 0.1 or error.numel() < 30_000, name

    return check


def check_unusual_files(data, device, check, **options):
    paths = [path for path in sorted((data / "images").iterdir()) if path.suffix != ".md"]
    dataset = td.datasets.ImageList(paths, transform=v1.PILToTensor())
    with pytest.warns(UserWarning, match="clipped") as caught:
        images, loader = load_all(dataset, device, on_error="skip", **options)
    assert sum("clipped" in str(warning.message) for warning in caught) == 1
    stats = loader.stats()
    assert {paths[bad["index"]].name for bad in stats["bad_samples"]} == REFUSED_BY_PILLOW
    good = [path for path in paths if path.name not in REFUSED_BY_PILLOW]
    for image, path in zip(images, good, strict=True):
        check(image, pillow_pixels(path), path.name)
    return stats["decoded"]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Palette images")
@pytest.mark.parametrize("decoder", ["auto", "cpu"])
def test_unusual_files_in_one_batch(data, device, decoder):
    def check(ours, expected, name):
        assert torch.equal(ours, expected), name

    decoded = check_unusual_files(data, device, check, decoder=decoder)
    assert decoded.get("cuda", 0) == (38 if device == "cuda" and decoder == "auto" else 0)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Palette images")
def test_unusual_files_with_each_back_end(data, back_end):
    assert check_unusual_files(data, "cuda", back_end, decoder="nvjpeg")["nvjpeg"] == 15


@pytest.mark.gpu
def test_photos_with_each_back_end(photo_paths, back_end):
    dataset = td.datasets.ImageList(photo_paths, transform=v1.PILToTensor())
    images, loader = load_all(dataset, "cuda", batch_size=50, decoder="nvjpeg")
    assert loader.stats()["decoded"] == {"nvjpeg": len(photo_paths), "cpu": 0}
    for image, path in zip(images, photo_paths, strict=True):
        back_end(image, pillow_pixels(path), path)


@pytest.mark.gpu
@settings(max_examples=60)
@given(st.lists(jpegs, min_size=1, max_size=20))
def test_any_size_quality_and_layout(back_end, files):
    for image, file in zip(td.ops.decode_jpeg(files, decoder="nvjpeg"), files, strict=True):
        error = (image.cpu().int() - pillow_pixels(file)).abs()
        assert error.max() <= 3


@pytest.mark.gpu
def test_every_layout_passes_the_start_up_check(back_end):
    assert decoders.choose(gpu_for(torch.device("cuda", 0)), "nvjpeg").layouts == set(LAYOUTS)


def test_a_layout_with_wrong_pixels_is_left_to_pillow(host_gpu):
    decoder = HostNvJpeg()
    decoder.layouts = {*LAYOUTS, "PNG"}  # it writes nothing for subsampled files
    with pytest.warns(UserWarning, match=r"wrong pixels.*: 420, 422, 440\."):
        decoders.checked(host_gpu, decoder)
    assert decoder.layouts == {"GREY", "444"}


def test_our_kernels_take_every_example_and_pass(kernel_device):
    ours = decoders.choose(options_of(td.DataLoader([], device=kernel_device)).gpu, "cuda")
    assert ours.layouts == jpeg_decoder.ours().layouts
    names, files = zip(*trial_files(ours.layouts), strict=True)
    _, loader = load_all(Deferring(files, v1.PILToTensor()), kernel_device)
    assert set(names) == ours.layouts and loader.stats()["decoded"]["cuda"] == len(files)


@pytest.mark.parametrize("at", range(len(LAYOUTS), len(LAYOUTS) + 4))
def test_other_kernels_with_wrong_pixels_lose_their_files_to_pillow(host_gpu, monkeypatch, at):
    def one_level_off(files):
        pixels = expected(files)
        pixels[at, -1, -1, 0] ^= 1
        return pixels

    decoder, expected = jpeg_decoder.ours(), decoders.pillow_pixels
    name, file = trial_files(decoder.layouts)[at]
    monkeypatch.setattr(decoders, "pillow_pixels", one_level_off)
    with pytest.warns(UserWarning, match=rf"wrong pixels.*: {name}\."):
        decoders.checked(host_gpu, decoder)
    assert decoder.layouts == jpeg_decoder.ours().layouts - {name}
    emulate(monkeypatch, host_gpu)
    monkeypatch.setattr(decoders, "_ours", lambda _: decoder)
    images, loader = load_all(Deferring([file, encode(picture(0))], v1.PILToTensor()), "cuda")
    assert loader.stats()["decoded"]["cpu"] == 1
    assert_same(images[0], pillow_pixels(file))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [1, 4000])
def test_the_start_up_check_is_not_under_the_users_pixel_limit(host_gpu, monkeypatch, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert decoders.checked(host_gpu, jpeg_decoder.ours()).layouts == jpeg_decoder.ours().layouts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("refused", [0, 1])
def test_the_start_up_check_goes_on_after_a_file_is_turned_down(host_gpu, refused):
    class Refusing(HostNvJpeg):
        def submit(self, jpegs, stream):
            super().submit(jpegs, stream)
            jpegs["decoded"][refused] = 0

    assert decoders.checked(host_gpu, Refusing()).layouts == {"GREY", "444"}


def spliced(planes, sampling):
    """A colour JPEG with a scan for each plane, taken from grey JPEGs, and the planes' values."""
    greys = [encode(plane, quality=90) for plane in planes]
    tables, scans = greys[0][: greys[0].index(b"\xff\xda")], b""
    for number, grey in enumerate(greys, 1):
        scan = grey[grey.index(b"\xff\xda") : -2]
        scans += scan[:5] + bytes([number]) + scan[6:]
    frame = struct.pack(">HBHHB", 17, 8, planes[0].height, planes[0].width, 3)
    frame += bytes([1, sampling, 0, 2, 0x11, 0, 3, 0x11, 0])
    at = tables.index(b"\xff\xc0") + 2
    file = tables[:at] + frame + tables[at + 11 :] + scans + b"\xff\xd9"
    return file, [np.asarray(Image.open(io.BytesIO(grey))) for grey in greys]


@settings(max_examples=150)
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(LAYOUTS[1:]))
def test_upsampling_and_colour_are_libjpegs(host_gpu, width, height, layout):
    across, down = {"444": (1, 1), "422": (2, 1), "440": (1, 2), "420": (2, 2)}[layout]
    chroma_size = -(-width // across), -(-height // down)
    sizes = (width, height), chroma_size, chroma_size
    planes = [picture(seed, *size).getchannel(0) for seed, size in enumerate(sizes)]
    file, values = spliced(planes, across << 4 | down)

    class OfPlanes(HostNvJpeg):
        def submit(self, jpegs, stream):
            jpegs["decoded"] = 1
            for number, rows in enumerate(values):
                write_plane(jpegs[0], number, rows)

    # nvJPEG gets only files of one scan. The stand-in writes the planes of `file` for this one.
    sampling = ((across, down), (1, 1), (1, 1))
    plain, decoder = write(Kind(width, height, sampling)), OfPlanes()
    decoder.layouts, decoder.has_engines = {layout}, False
    with pytest.MonkeyPatch.context() as patch:
        emulate(patch, host_gpu)
        patch.setattr(decoders, "_nvjpeg", lambda _: decoder)
        assert_same(td.ops.decode_jpeg([plain], "cuda", "nvjpeg"), [pillow_pixels(file)])


@pytest.mark.parametrize("subsampling", [0, 2])
def test_exif_orientation(device, subsampling, tmp_path):
    paths = [tmp_path / f"{orientation}.jpg" for orientation in range(10)]
    for orientation, path in enumerate(paths):
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture(orientation, 45, 31).save(path, exif=exif, subsampling=subsampling)
    transform = v1.Compose([v1.Pad((1, 2, 3, 4)), v1.Resize((20, 25)), v1.PILToTensor()])
    for exif_transpose in (False, True):
        expected = []
        for path in paths:
            with Image.open(path) as image:
                expected.append(
                    transform(ImageOps.exif_transpose(image) if exif_transpose else image)
                )
        dataset = td.datasets.ImageList(paths, transform=transform, exif_transpose=exif_transpose)
        for decoder in ("auto", "nvjpeg") if device == "cuda" else ("auto",):
            assert_same(load_all(dataset, device, decoder=decoder)[0], expected)
        assert_same([image for image, _ in dataset], expected)


def test_the_format_is_told_by_content(device, tmp_path):
    (tmp_path / "a.JPEG").write_bytes(encode(picture(0), "PNG"))
    (tmp_path / "b.png").write_bytes(encode(picture(1), subsampling=0))
    paths = sorted(tmp_path.iterdir())
    images, loader = load_all(td.datasets.ImageList(paths, transform=v1.PILToTensor()), device)
    assert_same(images, [pillow_pixels(path) for path in paths])
    assert loader.stats()["decoded"].get("cuda", 0) == 2 * (device == "cuda")


def test_a_file_that_nvjpeg_fails_on_goes_to_pillow_alone(kernel_device, monkeypatch):
    files = [encode(picture(seed), subsampling=0, comment=b"x" * seed) for seed in range(9)]
    files[4] = encode(picture(4), subsampling=0, comment=HostNvJpeg.FAILS)
    if torch.cuda.is_available() and not isinstance(
        real := decoders._nvjpeg(gpu := gpu_for(torch.device("cuda", 0))), HostNvJpeg
    ):
        # The real engines fail a whole call on a file without Huffman tables.
        damaged = re.sub(b"\xff\xc4", b"\xff\xfe", files[4])

        @nvjpeg_function
        def damaging(batch, stream):
            batch["data"][4] = np.frombuffer(damaged, np.uint8).ctypes.data
            gpu.library.nvjpeg_decode(real.handle, batch.ctypes.data, len(batch), stream)

        decoder = dataclasses.replace(real, function=address_of(damaging))
        monkeypatch.setattr(decoders, "_nvjpeg", lambda _: decoder)
    images, loader = load_all(Deferring(files, v1.PILToTensor()), kernel_device, decoder="nvjpeg")
    assert_same(images, [pillow_pixels(file) for file in files])
    assert loader.stats()["decoded"] == {"nvjpeg": 8, "cpu": 1}


def test_more_file_bytes_than_the_read_buffer_holds(kernel_device, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_READ_BUFFER", 0)
    paths = [tmp_path / f"{seed}.jpg" for seed in range(6)]
    for seed, path in enumerate(paths):
        with open(path, "wb") as file:
            file.write(encode(picture(seed), subsampling=0))
            file.truncate((70 if seed == 3 else 30) << 20)
    dataset = td.datasets.ImageList(paths, transform=v1.PILToTensor())
    loader = td.DataLoader(dataset, 6, device=kernel_device)
    assert_same(next(iter(loader))[0], torch.stack([pillow_pixels(path) for path in paths]))
    assert loader.stats()["decoded"] == {"cuda": 5, "nvjpeg": 0, "cpu": 1}


@pytest.fixture
def blocks(monkeypatch):
    """The sizes of those that pipelines take for decoded planes and for scratch."""
    sizes, allocate = [], pipeline.Pipeline._allocate

    def watched(own, purpose, size):
        block = allocate(own, purpose, size)
        if purpose in (CONSTANTS["DECODED"], CONSTANTS["SCRATCH"]):
            sizes.append(len(block))
        return block

    monkeypatch.setattr(pipeline.Pipeline, "_allocate", watched)
    return sizes


def test_batches_of_any_size_share_two_sizes_of_scratch(kernel_device, blocks, monkeypatch):
    monkeypatch.setattr(pipeline, "_SMALL_SCRATCH", 1 << 16)
    monkeypatch.setattr(pipeline, "SCRATCH_BYTES", 1 << 19)
    for count in (1, 5, 20, 70, 200):
        td.ops.decode_jpeg([encode(picture(0, 33, 33), subsampling=0)] * count, kernel_device)
    assert set(blocks) == {1 << 16, 1 << 19}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_pillows_pixels_keep_to_the_budget(kernel_device, monkeypatch, format):
    monkeypatch.setattr(pipeline, "SCRATCH_BYTES", 12 * 64 * 64)
    held, most, staged = [], [], Gpu.staged

    def watched(gpu, host):
        held.append(weakref.ref(buffer := staged(gpu, host)))
        most.append(sum(len(one()) for one in held if one() is not None))
        return buffer

    monkeypatch.setattr(Gpu, "staged", watched)
    files = [encode(picture(seed, 64, 64), format) for seed in range(9)]
    assert_same(td.ops.decode_image(files, kernel_device, "cpu"), [*map(pillow_pixels, files)])
    assert max(most) == pipeline.SCRATCH_BYTES


def test_an_epoch_takes_its_decoders_memory_once(kernel_device, folder, blocks):
    loader = td.DataLoader(td.datasets.ImageFolder(folder, eval_recipe()), device=kernel_device)
    loader.explain()
    blocks.clear()  # of those of the start-up check
    assert len(list(loader)) == 12
    assert len(blocks) == 2


def test_a_30_megapixel_file_in_a_batch(device, photo_paths, tmp_path):
    with Image.open(photo_paths[0]) as photo:
        photo.resize((6400, 4800), Image.Resampling.BILINEAR).save(tmp_path / "large.jpg")
    paths = [photo_paths[1], tmp_path / "large.jpg", photo_paths[2]]
    dataset = td.datasets.ImageList(paths, transform=eval_recipe())
    assert_same(load_all(dataset, device)[0], [image for image, _ in dataset])


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", [train_recipe, eval_recipe])
def test_the_whole_path_with_nvjpeg_gives_the_cpus_pixels(photo_paths, recipe):
    dataset = td.datasets.ImageList(photo_paths, transform=recipe())
    ours, _ = load_all(dataset, "cuda", batch_size=32, decoder="nvjpeg")
    exact = decoders.choose(gpu_for(torch.device("cuda", 0)), "nvjpeg").has_engines
    torch.testing.assert_close(ours, load_all(dataset, "cpu")[0], rtol=0, atol=0 if exact else 0.06)


def test_without_nvjpeg_only_the_named_decoder_raises(kernel_device, monkeypatch):
    monkeypatch.setattr(decoders, "_nvjpeg", lambda _: "it does not load")
    file = encode(picture(0))
    assert_same(td.ops.decode_jpeg([file], kernel_device), [pillow_pixels(file)])
    with pytest.raises(RuntimeError, match=r"not available.*does not load"):
        td.ops.decode_jpeg([file], kernel_device, "nvjpeg")
