"""Files that the GPU leaves to Pillow, once there are enough of them for processes to start."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import tarfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import BmpImagePlugin, Image, ImageFile, ImageOps, WebPImagePlugin, features
from torchvision import transforms as T

import torchdali as td
from tests import processes
from tests.helpers import (
    Deferring,
    assert_same,
    encode,
    load_all,
    no_batch_left_behind,
    picture,
    pillow_pixels,
)
from torchdali.core import cgroups, ranks
from torchdali.cuda import pipeline, process_pool
from torchdali.cuda.executor import Executor
from torchdali.cuda.gpu import Gpu, gpu_for
from torchdali.loader.options import options_of
from torchdali.media.decoding_process import BLOCK_BYTES
from torchdali.media.image import pillow
from torchdali.recording import replacements

KINDS = [
    *(("WEBP", mode, {"lossless": exact}) for mode in ("RGB", "RGBA") for exact in (False, True)),
    *(("TIFF", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "F")),
    ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ("TIFF", "YCbCr", {"compression": "jpeg"}),
    *(("BMP", mode, {}) for mode in ("1", "L", "P", "RGB")),
    *(("GIF", "P", options) for options in ({}, {"transparency": 3})),
    *(("PNG", mode, {"transparency": 7}) for mode in ("L", "P")),
    ("JPEG", "CMYK", {"progressive": True}),
    ("PPM", "RGB", {}),
    ("TGA", "RGBA", {}),
    *[("AVIF", "RGB", {"speed": 10})] * ("avif" in features.get_supported_modules()),
]
WEBPS = [encode(picture(seed, 40 + seed, 30), "WEBP") for seed in range(6)]
BMP = encode(picture(0, 60, 50), "BMP")
_POOLS = []


def made(kind, seed, width=41, height=29):
    format, mode, options = kind
    image = picture(seed, width, height).convert(mode)
    if "A" in mode:
        image.putalpha(picture(seed + 1, width, height).convert("L"))
    return encode(image, format, **options)


def written(folder, files):
    for number, file in enumerate(files):
        (folder / f"{number:03}.img").write_bytes(file)
    return sorted(map(str, folder.glob("*.img")))


def children(pid="self"):
    """The decoding processes that a process has started."""
    pid, found = os.getpid() if pid == "self" else pid, []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((path / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == pid and b"decoding_process" in (path / "cmdline").read_bytes():
                found.append(int(path.name))
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def here(monkeypatch):
    """Makes any file worth a process, and lists those that this one decodes all the same."""
    monkeypatch.setattr(process_pool, "_FILES_WORTH_PROCESSES", 1)
    monkeypatch.setattr(process_pool, "size_for", lambda cores: 2)
    names, opened = [], pillow.opened
    monkeypatch.setattr(pillow, "opened", lambda *file: names.append(file[1]) or opened(*file))
    return names


def decoded(files, device, **options):
    return td.ops.decode_image(files, device, "cpu", **options)


def assert_as_pillow(files, device):
    assert_same(decoded(files, device), list(map(pillow_pixels, files)))


def test_every_format_and_mode_is_pillows(kernel_device, here):
    @settings(max_examples=3)
    @given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=3, max_size=3))
    def check(sizes):
        files = [made(kind, at, *sizes[at % 3]) for at, kind in enumerate(KINDS)]
        assert_as_pillow(files, kernel_device)

    check()
    assert children() and not here


def test_few_files_are_decoded_here_and_alike(kernel_device):
    assert_as_pillow([made(kind, at) for at, kind in enumerate(KINDS)], kernel_device)
    assert not children()


def test_real_files(data, kernel_device, here):
    paths = [*data.glob("formats/*.webp"), *data.glob("formats/pngsuite/[bt]*8.png")]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Palette images with Transparency")
        assert_as_pillow(paths, kernel_device)
    assert len(paths) > 10 and not here


def test_clean_jpegs_start_nothing(folder, kernel_device, here):
    _, loader = load_all(td.datasets.ImageFolder(folder, T.PILToTensor()), kernel_device)
    assert loader.stats()["formats"] == {"JPEG": {"cuda": 12}} and not children()


@pytest.mark.parametrize("source", ["relative paths", "cache", "shard", "defer", "bytes"])
def test_each_kind_of_source(tmp_path, monkeypatch, kernel_device, here, source):
    paths, transform = written(tmp_path, WEBPS), T.PILToTensor()
    dataset, options = td.datasets.ImageList(paths, transform=transform), {}
    if source == "relative paths":
        monkeypatch.chdir(tmp_path)
        dataset = td.datasets.ImageList([Path(path).name for path in paths], transform=transform)
    elif source == "cache":
        options["cache"] = "ram"
    elif source == "shard":
        with tarfile.open(tmp_path / "0.tar", "w") as shard:
            for number, path in enumerate(paths):
                shard.add(path, f"{number}.webp")
                (label := tmp_path / "label").write_text("0")
                shard.add(label, f"{number}.cls")
        dataset = td.datasets.WebDataset(str(tmp_path / "0.tar"), transform=transform)
    else:
        dataset = Deferring(paths if source == "defer" else WEBPS, transform)
    images, loader = load_all(dataset, kernel_device, batch_size=6, **options)
    assert_same(images, list(map(pillow_pixels, WEBPS)))
    assert loader.stats()["formats"] == {"WEBP": {"cpu": 6}} and not here
    assert "so far   WEBP: 6 by cpu" in loader.explain()


def test_images_that_fill_or_exceed_a_block(kernel_device, here, monkeypatch):
    monkeypatch.setattr(pipeline, "SCRATCH_BYTES", BLOCK_BYTES)
    rows = BLOCK_BYTES // 4 // 1024
    heights = 3, rows + 1, 5, rows, rows // 2 + 1, rows // 2, 7
    files = [encode(picture(height, 1024, height), "BMP") for height in heights]
    dataset = Deferring(files, T.Compose([T.Resize((9, 9), 0), T.PILToTensor()]))
    theirs = [dataset.transform.transform(Image.open(io.BytesIO(file))) for file in files]
    assert_same(load_all(dataset, kernel_device)[0], theirs)
    assert not here


def test_webps_that_fill_or_exceed_a_block(kernel_device, here):
    rows = BLOCK_BYTES // 3 // 2048
    bands = [picture(height, 8, 16).resize((2048, height), 0) for height in (3, rows + 1, 5, rows)]
    files = [encode(band, "WEBP", method=0) for band in bands]
    dataset = Deferring(files, T.Compose([T.Resize((9, 9), 0), T.PILToTensor()]))
    theirs = [dataset.transform.transform(Image.open(io.BytesIO(file))) for file in files]
    assert_same(load_all(dataset, kernel_device)[0], theirs)
    assert not here


def test_tiffs_from_paths_whether_or_not_they_are_read_at_once(tmp_path, kernel_device, here):
    files = [made(kind, at) for at, kind in enumerate(KINDS) if kind[0] == "TIFF"]
    files.append(files[-2] + bytes(5 << 20))
    assert_as_pillow(written(tmp_path, files), kernel_device)
    assert not here


def test_a_block_shrinks_again_after_a_large_image(kernel_device, here):
    assert_as_pillow([encode(picture(0, 1024, BLOCK_BYTES // 4096 + 1), "BMP")], kernel_device)
    sizes = {os.fstat(one._memory).st_size for one in process_pool.pool()._all}
    assert sizes == {BLOCK_BYTES} and not here


@pytest.fixture
def new_blocks(monkeypatch):
    """A pool that has pinned nothing yet. Its blocks have to stay mapped afterwards."""
    monkeypatch.setitem(process_pool._pools, os.getpid(), pool := process_pool.ProcessPool())
    _POOLS.append(pool)
    yield pool
    pool.stop()


def test_a_refusal_to_pin_changes_no_pixel(kernel_device, here, new_blocks, monkeypatch):
    library, asked = options_of(td.DataLoader([], device=kernel_device)).gpu.library, []

    def refuse(*block):
        asked.append(block)
        raise torch.OutOfMemoryError("pinning memory: out of memory")

    monkeypatch.setattr(library, "pin", refuse)
    assert_as_pillow(WEBPS * 8, kernel_device)
    assert len(asked) == len(new_blocks._all) and not here


@pytest.mark.gpu
def test_blocks_are_pinned_and_a_refusal_leaves_cuda_usable(here, new_blocks):
    assert_as_pillow(WEBPS, "cuda")
    block = new_blocks._all[0]._block
    assert block.is_pinned()
    gpu_for(torch.device("cuda", 0)).pin(block)  # CUDA refuses to do it twice
    assert_as_pillow([*WEBPS, BMP], "cuda")


@pytest.mark.gpu
def test_a_block_is_not_reused_before_its_copy_has_run(here, monkeypatch):
    staged = Gpu.staged
    monkeypatch.setattr(Gpu, "staged", lambda *a: torch.cuda._sleep(40_000_000) or staged(*a))
    assert_as_pillow([encode(picture(seed), "BMP") for seed in range(60)], "cuda")
    assert not here


def test_many_cores_leave_the_script_its_open_files(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_OPEN_MAX": 1024}.get)
    assert list(map(process_pool.size_for, (1, 16, 256))) == [2, 20, 85]


def test_exif_orientation(kernel_device, here):
    files = []
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        files += [encode(picture(orientation), name, exif=exif) for name in ("WEBP", "TIFF")]
    upright = [ImageOps.exif_transpose(Image.open(io.BytesIO(file))) for file in files]
    ours = decoded(files, kernel_device, exif_transpose=True)
    assert_same(ours, list(map(T.PILToTensor(), upright)))
    assert not here


def test_errors_are_those_of_this_process(tmp_path, kernel_device, here):
    paths = written(tmp_path, [WEBPS[0], WEBPS[1][:-40], b"", b"text", BMP[:-99], BMP])
    os.mkfifo(tmp_path / "pipe")
    paths += [str(tmp_path / "pipe"), str(tmp_path / "missing")] + paths[:1] * 8
    dataset = td.datasets.ImageList(paths, transform=T.PILToTensor())
    with warnings.catch_warnings(), no_batch_left_behind():
        warnings.simplefilter("ignore")
        ours, theirs = (load_all(dataset, on, on_error="skip") for on in (kernel_device, "cpu"))
        assert_same(ours[0], theirs[0])
        assert ours[1].stats()["bad_samples"] == theirs[1].stats()["bad_samples"]
        assert len(ours[1].stats()["bad_samples"]) == 6
        del ours, theirs


def test_a_jpeg_with_too_few_bits_for_its_size_is_refused(kernel_device, here):
    file = bytearray(encode(picture(0)))
    at = file.index(b"\xff\xc0") + 5
    file[at : at + 4] = (4000).to_bytes(2, "big") * 2
    with pytest.raises(td.DecodeError, match="4,000 x 4,000 pixels take at least"):
        decoded([bytes(file)], kernel_device)
    assert children()


def test_they_decode_while_a_dataset_is_recorded(kernel_device, here):
    """Recording replaces functions of Pillow's, which must not count as a script's patches."""
    files = [made(kind, at) for at, kind in enumerate(KINDS)]
    with replacements.installed():
        ours = decoded(files, kernel_device)
    assert_same(ours, list(map(pillow_pixels, files)))
    assert not here


def test_settings_apply_from_the_next_batch(kernel_device, here, monkeypatch):
    with pytest.raises(td.DecodeError, match="truncated"):
        decoded([BMP[:-99]], kernel_device)
    here.clear()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_as_pillow([BMP, BMP, BMP[:-999], BMP[:-99]], kernel_device)
    assert not here
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(td.DecodeError, match="limit of 2,000 pixels"):
        decoded([BMP], kernel_device)


def test_warnings_follow_the_scripts_filters(kernel_device, here, monkeypatch):
    theirs = [pillow_pixels(BMP)]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    with pytest.warns(Image.DecompressionBombWarning, match="3000 pixels") as caught:
        assert_same(decoded([BMP], kernel_device), theirs)
    assert len(caught) == 1 and not here
    with pytest.raises(td.DecodeError, match="3000 pixels"):  # the tests make warnings errors
        decoded([BMP], kernel_device)


def test_clipping_is_noted(kernel_device, here):
    deep = encode(Image.fromarray(np.arange(600, dtype=np.uint16).reshape(20, 30)), "TIFF")
    with pytest.warns(UserWarning, match="values above 255 are clipped"):
        assert_as_pillow([deep], kernel_device)
    assert not here


class Inverted(BmpImagePlugin.BmpImageFile):
    def load_end(self):
        self.im = self.im.chop_invert()


@pytest.fixture
def registry(monkeypatch):
    Image.init()
    for name in ("ID", "OPEN", "DECODERS"):
        monkeypatch.setattr(Image, name, getattr(Image, name).copy())


@pytest.mark.parametrize("name", ["BMP", "MINE"])
def test_a_plugin_gets_its_files_and_no_others(kernel_device, here, registry, name):
    plain = pillow_pixels(BMP)
    Image.register_open(name, Inverted, lambda prefix: prefix[:2] == b"BM")
    Image.ID.sort(key="MINE".__ne__)
    assert_same(decoded([BMP, WEBPS[0]], kernel_device), [255 - plain, pillow_pixels(WEBPS[0])])
    assert len(here) == 1


def test_a_format_that_the_script_has_removed_stays_so(kernel_device, here, registry):
    Image.ID.remove("BMP")
    with pytest.raises(td.DecodeError, match="not an image"):
        decoded([BMP], kernel_device)


@pytest.mark.parametrize(
    ("owner", "name", "is_called"),
    [
        (BmpImagePlugin.BmpImageFile, "load_end", True),
        (ImageFile.ImageFile, "load_end", True),
        (WebPImagePlugin.WebPImageFile, "added_by_the_script", False),
    ],
)
def test_a_patch_of_pillow_applies(kernel_device, here, monkeypatch, owner, name, is_called):
    plain = pillow_pixels(BMP)
    monkeypatch.setattr(owner, name, Inverted.load_end, raising=False)
    assert_same(decoded([BMP], kernel_device), [255 - plain if is_called else plain])
    assert len(here) == is_called


def test_processes_that_are_killed_are_replaced(kernel_device, here):
    assert_as_pillow(WEBPS, kernel_device)
    for pid in (killed := children()):
        os.kill(pid, signal.SIGKILL)
    assert_as_pillow(WEBPS, kernel_device)
    assert killed and not here


def test_a_file_that_crashes_pillow_is_a_bad_sample(tmp_path, kernel_device, here, monkeypatch):
    crash = "import os; from PIL import BmpImagePlugin as B; B.BmpImageFile.load_end = lambda _: "
    monkeypatch.setattr(process_pool, "_PROGRAM", _with_first(f"{crash}os.kill(os.getpid(), 9)"))
    paths = written(tmp_path, [*WEBPS[:2], BMP, *WEBPS[2:]] + WEBPS * 3)
    dataset = td.datasets.ImageList(paths, transform=T.PILToTensor())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        images, loader = load_all(dataset, kernel_device, on_error="skip")
    assert_same(images, list(map(pillow_pixels, WEBPS * 4)))
    (bad,) = loader.stats()["bad_samples"]
    assert bad["path"] == paths[2] and "dies (signal 9)" in bad["cause"]


def _with_first(code):
    return process_pool._PROGRAM.replace("\nfrom ", f"\n{code}\nfrom ", 1)


@pytest.mark.parametrize("executable", ["", "/no/such/python", "/bin/false"])
def test_threads_decode_where_no_process_starts(kernel_device, here, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    with pytest.warns(UserWarning, match="No process can be started for Pillow"):
        assert_as_pillow(WEBPS, kernel_device)


def test_a_process_imports_only_pillow(kernel_device, here):
    assert_as_pillow(WEBPS, kernel_device)
    libraries = Path(f"/proc/{children()[0]}/maps").read_text()
    assert "_webp" in libraries and "numpy" not in libraries and "libtorch" not in libraries


SCRIPT = """
import os, signal, sys, time
import torchdali as td
from tests import emulation, helpers

print("the script runs", flush=True)
device = emulation.device_at(sys.argv[1])
files = [helpers.encode(helpers.picture(0), "WEBP")] * 64
td.ops.decode_image(files, device)
signal.signal(signal.SIGINT, signal.SIG_IGN)
if not os.fork():  # such as a loader's worker, which may outlive the script
    sys.stdin.read()
    os._exit(0)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("waiting", flush=True)
    time.sleep(200)
except KeyboardInterrupt:
    print(len(td.ops.decode_image(files, device)), flush=True)
    time.sleep(200)
"""


@pytest.mark.slow
def test_they_outlast_ctrl_c_and_end_with_a_killed_script(tmp_path, kernel_place):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "-W", "ignore", tmp_path / "script.py", kernel_place],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONPATH": processes.PYTHONPATH},
        start_new_session=True,
    ) as script:
        try:
            assert [script.stdout.readline() for _ in "12"] == ["the script runs\n", "waiting\n"]
            started = children(script.pid)
            os.killpg(script.pid, signal.SIGINT)
            assert script.stdout.readline() == "64\n"
            assert started and all(map(is_running, started))
            started = children(script.pid)
        finally:
            script.kill()
        deadline = time.monotonic() + 60
        while any(map(is_running, started)) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not any(map(is_running, started))
        script.stdin.close()
        assert script.stdout.read() == ""


def test_ranks_share_the_cores(host_gpu, monkeypatch):
    monkeypatch.setattr(cgroups, "usable_cores", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
    shares = []
    for count in (1, 2, 32):
        monkeypatch.setattr(ranks, "rank_and_count", lambda count=count: (0, count))
        shares.append(Executor(host_gpu, "auto", torch.contiguous_format).cores)
    assert shares == [64, 32, 8]
