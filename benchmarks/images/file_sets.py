"""Makes the other data sets from the plain photos."""

import itertools
import json
import multiprocessing
import random
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from PIL import Image, ImageFilter, features

from benchmarks.workload import repeat

_PHOTOS, _COPIES, _FILES = 120, 480, 4_800
_LARGE, _TILE = (4000, 3000), (500, 375)
_CLASSES = 21  # as in Pascal VOC

# The suffix of each kind of file, and what Pillow saves it with.
_SAVED = {
    "progressive": (".jpg", {"quality": 90, "progressive": True}),
    "png": (".png", {}),
    "webp": (".webp", {"quality": 85}),
    "avif": (".avif", {"speed": 9, "max_threads": 1}),
    "tiff": (".tiff", {"compression": "tiff_lzw"}),
    "bmp": (".bmp", {}),
    "gif": (".gif", {}),
}
if "avif" not in features.get_supported_modules():  # before Pillow 11.3
    del _SAVED["avif"]
# Each set's kinds of file, which repeat in this order.
SETS = {
    "mixed": ["png", *(["progressive"] + 8 * ["plain"]) * 2, "plain"],
    "some-webp": ["webp", *19 * ["plain"]],
    "segmentation": ["masked"],
    **{kind: [kind] for kind in _SAVED},
}


def _mask_of(photo):
    """A few regions with smooth borders, whose values are indices into a palette."""
    blurred = np.asarray(photo.convert("L").filter(ImageFilter.GaussianBlur(12)))
    mask = Image.fromarray(blurred // 64 * 5)
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 3 * _CLASSES, np.uint8).tobytes())
    return mask


def _save(kind, source, stem):
    with Image.open(source) as image:
        if kind in _SAVED:
            suffix, options = _SAVED[kind]
            image.convert("RGB").save(stem.with_suffix(suffix), **options)
            return
        shutil.copyfile(source, stem.with_suffix(".jpg"))
        if kind == "masked":
            _mask_of(image).save(stem.parents[2] / "mask originals" / "class" / f"{stem.name}.png")


def make_sets(source, scratch, names):
    """Each is an ImageFolder in `scratch`. The folder "mask" has the masks, under like names."""
    photos = sorted(path for path in source.glob("*/*") if path.is_file())
    if not photos:
        raise SystemExit(f"{source} has no class folders with files in them.")
    folders = [*names, "mask"] if "segmentation" in names else names
    for name in folders:
        (scratch / f"{name} originals" / "class").mkdir(parents=True)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        saving = [
            pool.submit(_save, kind, photo, scratch / f"{name} originals" / "class" / str(number))
            for name in names
            for number, kind, photo in zip(
                range(_PHOTOS), itertools.cycle(SETS[name]), itertools.cycle(photos)
            )
        ]
        for future in saving:
            future.result()
    for name in folders:
        (scratch / name).mkdir()
        repeat(scratch / f"{name} originals", scratch / name, _FILES, _COPIES)


def _tile(path):
    with Image.open(path) as image:
        return image.convert("RGB").resize(_TILE)


def make_large_set(source, scratch):
    """Mosaics, since an enlarged photo has far less detail than a camera's."""
    (folder := scratch / "large originals" / "class").mkdir(parents=True)
    tiles = [_tile(path) for path in sorted(source.glob("*/*"))]
    corners = list(itertools.product(*map(range, (0, 0), _LARGE, _TILE)))
    for number in range(16):
        mosaic, choose = Image.new("RGB", _LARGE), random.Random(number).choice
        for corner in corners:
            mosaic.paste(choose(tiles), corner)
        mosaic.save(folder / f"{number}.jpg", quality=90)
    (scratch / "large").mkdir()
    repeat(folder.parent, scratch / "large", 8_000, 160)


def write_boxes(root, count=30_000):
    """A COCO file for some of the photos, with 1 to 13 random boxes each. COCO's mean is 7."""
    rng, images, annotations, sizes = np.random.default_rng(0), [], [], {}
    for number, path in enumerate(sorted(root.glob("*/*"), key=lambda p: int(p.stem))[:count]):
        if (length := path.stat().st_size) not in sizes:
            with Image.open(path) as image:
                sizes[length] = image.size
        width, height = sizes[length]
        name = str(path.relative_to(root))
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        sides = rng.uniform(0.05, 0.7, (rng.integers(1, 14), 2))
        boxes = np.hstack([rng.random(sides.shape) * (1 - sides), sides]) * (sizes[length] * 2)
        for box in boxes.round(2).tolist():
            entry = {"id": len(annotations), "image_id": number, "bbox": box, "category_id": 1}
            annotations.append(entry)
    contents = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
    root.with_name("boxes.json").write_text(json.dumps(contents))
