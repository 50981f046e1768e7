"""A bare WebP is decoded without Pillow's own decoder, to Pillow's pixels or not at all."""

import io
import random
import struct

import pytest
from PIL import Image

from tests.helpers import encode, picture
from torchdali.media.image import webp

GUARD = b"\xaa" * 64


def ours(data):
    """None where the file is left to Pillow."""
    if (bare := webp.read_bare(data[:16], io.BytesIO(data))) is None:
        return None
    memory = bytearray(bare.byte_count) + GUARD
    is_decoded = bare.decode_to(memoryview(memory))
    assert memory.endswith(GUARD)
    return (bare.size, bytes(memory[: bare.byte_count])) if is_decoded else None


def pillows(data):
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return image.size, image.tobytes()


def see_through(width, height):
    (image := picture(0, width, height)).putalpha(picture(1, width, height).convert("1"))
    return image


def with_lengths(data, after=b""):
    """A cut or changed file whose two lengths are right again."""
    body = data[20:]
    rest = b"WEBP" + data[12:16] + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)
    return b"RIFF" + struct.pack("<I", len(rest + after)) + rest + after


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (2, 3), (17, 33), (64, 48), (301, 199)])
def test_bare_files_have_pillows_pixels(size):
    files = [encode(picture(0, *size), "WEBP", quality=quality) for quality in (0, 50, 100)]
    files += [
        encode(picture(0, *size).quantize(colours), "WEBP", lossless=True) for colours in (2, 99)
    ]
    files += [encode(see_through(*size), "WEBP", lossless=True, exact=exact) for exact in (0, 1)]
    assert list(map(ours, files)) == list(map(pillows, files))


def test_any_other_file_is_left_to_pillow():
    image, sound = picture(0), encode(picture(0), "WEBP")
    files = [
        encode(see_through(40, 30), "WEBP"),
        encode(image, "WEBP", save_all=True, append_images=[picture(1)]),
        encode(image, "WEBP", exif=b"Exif\0\0II*\0"),
        sound + b"more",
        with_lengths(sound[:-40], b"JUNK" + struct.pack("<I", 200) + bytes(200)),
        *(sound[:end] for end in (0, 12, 16, 19, 20, 29, len(sound) - 1)),
        encode(image, "PNG"),
    ]
    assert not any(map(ours, files))


@pytest.mark.parametrize(("limit", "is_taken"), [(1199, False), (1200, True), (None, True)])
def test_a_file_of_which_pillow_would_warn_is_left_to_it(monkeypatch, limit, is_taken):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert bool(ours(encode(picture(0, 40, 30), "WEBP"))) == is_taken


@pytest.mark.parametrize("lossless", [False, True])
def test_a_damaged_file_has_pillows_pixels_or_is_left_to_it(monkeypatch, lossless):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    sound, draws = encode(picture(0, 45, 37), "WEBP", lossless=lossless), random.Random(0)
    files = [with_lengths(sound[:end]) for end in [*range(20, 60), *range(-40, 0)]]
    for _ in range(1000):
        at = draws.randrange(draws.choice([40, len(sound)]))
        files.append(sound[:at] + bytes([draws.randrange(256)]) + sound[at + 1 :])
    taken = {data: found for data in files if (found := ours(data))}
    assert all(found == pillows(data) for data, found in taken.items())
    assert 50 < len(taken) < len(files) - 50
