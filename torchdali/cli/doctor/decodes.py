"""The doctor's real decodes, through the loader, held against Pillow and PyAV."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from torchdali.cli.doctor.finding import FAILED, OK, WARNING, Finding
from torchdali.core.plurals import counted
from torchdali.cuda import decoders, jpeg_decoder, nvdec
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.jpeg_decoder import LAYOUTS
from torchdali.cuda.trial_files import pillow_pixels, trial_files
from torchdali.loader import options
from torchdali.loader.dataloader import DataLoader
from torchdali.media.image.encoded import EncodedImage
from torchdali.media.video.clip import EncodedClip

_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9", "mpeg4": "mpeg4"}
_FRAMES = [1, 6, 11]
_MOST_MEAN_ERROR = 3.0  # against PyAV's RGB. Neighbouring frames are ten times as far apart.


def _loaded(samples: list[Any], decoder: str) -> tuple[Any, int]:
    """The pixels, and how many of the samples that decoder itself took."""
    device = "cpu" if decoder == "cpu" else "cuda"
    loader: DataLoader[Any] = DataLoader(
        samples,  # type: ignore[arg-type]
        batch_size=len(samples),
        device=device,
        decoder=decoder,
    )
    (batch,) = loader
    pixels = batch.cpu().movedim(-3, -1).numpy().astype(int)
    return pixels, loader.stats()["decoded"].get(decoder, 0)


def _gpu(decoder: str) -> Any:
    return gpu_for(options.current_device("cuda", decoder))


def images(decoder: str) -> Finding:
    jpeg = None if decoder == "cpu" else decoders.choose(_gpu(decoder), decoder)
    name, bound = (jpeg.description, jpeg.most_error) if jpeg else ("Pillow", 0)
    layouts = jpeg_decoder.ours().layouts if jpeg and jpeg.name == "cuda" else set(LAYOUTS)
    files = [file for _, file in trial_files(layouts)]
    pixels, taken = _loaded([EncodedImage(file) for file in files], decoder)
    expected = pillow_pixels(files)
    if (error := np.abs(pixels - expected).max()) > bound:
        return Finding(FAILED, f"{name} is {counted(error, 'level')} away from Pillow's pixels")
    # nvJPEG may decline a file, but a layout is only taken from it for wrong pixels.
    if not taken or (jpeg and not jpeg.layouts >= layouts):
        detail = f"{name} is right for only {taken} of {len(files)} kinds of image"
        return Finding(FAILED, detail, "Update NVIDIA's driver. Until then, Pillow takes the rest.")
    closeness = f"within {counted(error, 'level')}" if error else "exactly"
    return Finding(OK, f"{name} decodes {counted(taken, 'kind')} of image {closeness}")


def _written(folder: str, codec: str) -> Path | None:
    """Twelve frames of a picture that slides, if this PyAV can encode them."""
    if _ENCODERS[codec] not in av.codecs_available:
        return None
    coarse = np.random.default_rng(0).integers(32, 224, (8, 8, 3), np.uint8)
    picture, path = np.asarray(Image.fromarray(coarse).resize((320, 240))), Path(folder, codec)
    with av.open(str(path), "w", "mp4") as container:
        settings = {"x265-params": "log-level=none"} if codec == "hevc" else {}
        stream: Any = container.add_stream(_ENCODERS[codec], 25, settings)
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for number in range(12):
            frame = av.VideoFrame.from_ndarray(np.roll(picture, 24 * number, 1), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def cpu_video() -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        paths = [path for codec in _ENCODERS if (path := _written(folder, codec))]
        for path in paths:
            (pixels,), _ = _loaded([EncodedClip(path, _FRAMES)], "cpu")
            with av.open(str(path)) as container:
                frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
            if np.abs(pixels - np.array(frames)[_FRAMES]).mean() > _MOST_MEAN_ERROR:
                return Finding(FAILED, f"a {path.name} clip is not that of a plain decode")
    if not paths:
        return Finding(WARNING, "this PyAV has no encoder with which to make a trial clip")
    return Finding(OK, f"PyAV decodes {', '.join(path.name for path in paths)}")


def gpu_video() -> Finding:
    try:
        engines = nvdec.choose(_gpu("nvdec"), "nvdec")
    except RuntimeError as error:
        if nvdec.NO_ENGINES not in str(error):
            raise
        return Finding(WARNING, nvdec.NO_ENGINES, "PyAV decodes instead. Give it more workers.")
    assert engines is not None
    lines = [engines.description]
    with tempfile.TemporaryDirectory() as folder:
        for codec in nvdec.CODECS:
            if not (depths := engines.depths(codec)):
                lines.append(f"{codec}: not on this GPU")
                continue
            result = "not tried, since this PyAV cannot encode it"
            if path := _written(folder, codec):
                pixels, taken = _loaded([EncodedClip(path, _FRAMES)], "nvdec")
                expected, _ = _loaded([EncodedClip(path, _FRAMES)], "cpu")
                if not taken or not np.array_equal(pixels, expected):
                    problem = "gives other pixels than PyAV for" if taken else "fails on"
                    remedy = 'Update NVIDIA\'s driver. Until then, pass decoder="cpu".'
                    return Finding(FAILED, f"{engines.description} {problem} {codec}", remedy)
                result = "a clip equals PyAV's"
            lines.append(f"{codec} of {', '.join(map(str, depths))} bits: {result}")
    return Finding(OK, "\n".join(lines))
