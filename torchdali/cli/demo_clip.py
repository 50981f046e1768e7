"""Makes and loads the demo's clip: a video of one shape after another, with per-frame labels."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import av
from PIL import Image, ImageDraw
from torchvision.transforms import v2

from torchdali import labels
from torchdali.cli.pictures import captioned, pictures_of
from torchdali.datasets import VideoFolder
from torchdali.loader.dataloader import DataLoader

_SHAPES = {"triangle": 3, "square": 4, "hexagon": 6}
_RATE = 25


def _write_video(path: Path) -> None:
    """Each shape spins for a second."""
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream("libx264", _RATE)
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for number in range(_RATE * len(_SHAPES)):
            image = Image.new("RGB", (320, 240), "navy")
            sides = [*_SHAPES.values()][number // _RATE]
            ImageDraw.Draw(image).regular_polygon((130 + number, 120, 70), sides, number, "orange")
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def labelled_clip(folder: Path) -> list[Image.Image]:
    """Prints the plan and each frame's label. Gives the 8 frames, captioned."""
    _write_video(path := folder / "shapes.mp4")
    rows = [(path.name, second, second + 1, shape) for second, shape in enumerate(_SHAPES)]
    options: dict[str, Any] = {"labels": labels.segments(rows), "target": "frame", "info": True}
    crop = v2.RandomResizedCrop(224, scale=(0.8, 1.0))
    dataset = VideoFolder([path], 8, 10, sampling="uniform", transform=crop, **options)
    loader = DataLoader(dataset)
    print(loader.explain(), end="\n\n")
    ((frames,), (targets,), info) = next(iter(loader))

    pictures = []
    columns = pictures_of(frames, None), targets, info["frame_index"][0], info["timestamps"][0]
    for picture, target, number, time in zip(*columns, strict=True):
        caption = f"frame {number:2}  {time:.2f} s  {dataset.classes[target]}"
        print(caption)
        pictures.append(captioned(picture, caption))
    return pictures
