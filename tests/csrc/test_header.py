import ctypes
import io
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import encode, jpegs, picture
from torchdali.core.errors import BuildError
from torchdali.cuda.jpeg_decoder import LAYOUTS
from torchdali.cuda.trial_files import trial_jpeg
from torchdali.native import toolchain
from torchdali.native.abi import CONSTANTS, CSRC, STRUCTS

SOUND = encode(picture(0, 64, 48), restart_marker_blocks=2)
PROGRESSIVE = encode(picture(0, 64, 48), progressive=True)


def inspect(gpu, data):
    files, probe = np.zeros(1, STRUCTS["TdFile"]), ctypes.CDLL(gpu.library.path).host_inspect
    probe(data, ctypes.c_int64(len(data)), ctypes.c_void_p(files.ctypes.data))
    return files[0]


def layout(gpu, data):
    return (*LAYOUTS, "SEQUENTIAL", "OTHER")[inspect(gpu, data)["layout"]]


def test_layouts(host_gpu):
    assert tuple(layout(host_gpu, trial_jpeg(name)) for name in LAYOUTS) == LAYOUTS
    file = inspect(host_gpu, SOUND + b"trailing bytes")
    assert (file["width"], file["height"], file["size"]) == (64, 48, len(SOUND))


@pytest.mark.parametrize(
    "name, expected",
    [
        ("pil_flower2.jpg", "444"),
        ("pil_frozenpond.mpo", "422"),
        ("exif_Panasonic_DMC-FZ30.jpg", "440"),
        ("rs_grayscale_large.jpg", "GREY"),
        ("exif_fujifilm-mx1700.jpg", "422"),
        ("pil_hopper_bad_exif.jpg", "SEQUENTIAL"),  # its codes do not add up to its blocks
        ("rs_jpg-size-1x1.jpg", "420"),
        ("media3_pixel-motion-photo-shortened.jpg", "OTHER"),  # too few bits for its blocks
        ("rs_mjpeg.jpg", "SEQUENTIAL"),
        ("rs_rgb.jpg", "SEQUENTIAL"),
        ("rs_grayscale_24x16_sampling2x2.jpg", "SEQUENTIAL"),
        ("jxl_flower_small.q85_420_non_interleaved.jpg", "SEQUENTIAL"),
        ("jpegn_test.411.jpg", "SEQUENTIAL"),
        ("ljt_monkey12.jpg", "OTHER"),
    ],
)
def test_real_files(host_gpu, data, name, expected):
    assert layout(host_gpu, (data / "images" / name).read_bytes()) == expected


def test_visible_damage_is_kept_from_nvjpeg(host_gpu):
    assert layout(host_gpu, SOUND) == "420"
    assert {layout(host_gpu, SOUND[:size]) for size in range(len(SOUND))} == {"OTHER"}
    assert layout(host_gpu, SOUND.replace(b"\xff\xd1", b"\xff\xd2")) == "OTHER"
    assert layout(host_gpu, SOUND[: SOUND.index(b"\xff\xd3")] + b"\xff\xd9") == "OTHER"
    whole = encode(picture(0, 64, 48))
    assert layout(host_gpu, whole[:-200] + b"\xff\xd9") == "SEQUENTIAL"
    assert layout(host_gpu, whole[:-200] + b"\xff\x00" * 9 + whole[-200:]) == "SEQUENTIAL"


@given(jpegs)
def test_no_sound_file_is_taken_for_damaged(host_gpu, file):
    assert layout(host_gpu, file) in LAYOUTS


@pytest.mark.parametrize("sound", [SOUND, PROGRESSIVE], ids=["sequential", "progressive"])
@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=3))
def test_what_the_gpu_gets_pillow_would_decode_at_that_size(host_gpu, sound, changes):
    data = bytearray(sound)
    for at, value in changes:
        data[at] = value
    file = inspect(host_gpu, bytes(data))
    assert file["size"] <= len(data)
    if file["layout"] != CONSTANTS["OTHER"]:
        assert Image.open(io.BytesIO(data)).convert("RGB").size == (file["width"], file["height"])


def test_our_nvjpeg_declarations_match_nvidias_header(tmp_path):
    folders = [*toolchain.pip_cuda_folders(), Path("/usr/local/cuda")]
    headers = [folder / "include" for folder in folders if (folder / "include/nvjpeg.h").exists()]
    try:
        nvcc = toolchain.find_nvcc().path
    except BuildError:
        headers = []
    if not headers:
        pytest.skip("needs nvcc and nvjpeg.h")
    # Alone, so that the toolkit's own CUDA headers are used with it.
    (tmp_path / "nvjpeg.h").symlink_to(headers[0] / "nvjpeg.h")
    source = Path(__file__).with_name("nvjpeg_abi.cpp")
    command = [nvcc, "-std=c++17", f"-I{CSRC}", f"-I{tmp_path}", "-c", source, "-o", tmp_path / "o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
