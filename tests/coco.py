"""A small data set in COCO's format, with each kind of annotation that real ones have."""

import json

import numpy as np
from pycocotools import mask as codec

from tests.helpers import picture

UNANNOTATED = 20


def _runs(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    return np.diff([0, *edges, mask.size]).tolist()


def _annotation(rng, kind, width, height, whole):
    x, y, w, h = (
        rng.uniform((0, 0, 12, 12), (width / 2, height / 2, width / 2, height / 2))
        .round(2)
        .tolist()
    )
    mask = np.zeros((height, width), np.uint8, "F")
    mask[int(y) : int(y + h), int(x) : int(x + w)] = 1
    mask[rng.random(mask.shape) < 0.2] = 0
    triangle = [x, y, x + w, y, x, y + h]
    outlines = [
        [triangle],
        [triangle, [x + w, y + h, x + w - 5, y + h, x + w - 5, y + h - 5, x + w, y + h - 5]],
        {"size": [height, width], "counts": _runs(mask)},
        {"size": [height, width], "counts": codec.encode(mask)["counts"].decode()},
    ]
    return {
        "bbox": [int(value) if whole else value for value in (x, y, w, h)],
        "segmentation": outlines[kind],
        "category_id": int(rng.choice([1, 3, 90])),
        "area": w * h,
        "iscrowd": int(kind > 1),
    }


def write_coco(folder):
    """Gives the folder of images and the annotation file."""
    rng, images, annotations = np.random.default_rng(0), [], []
    (folder / "images" / "more").mkdir(parents=True)
    for number, image_id in enumerate([139, 7, UNANNOTATED, 0, 58, 1000]):
        width, height = 64 + 9 * number, 90 - 7 * number
        name = "more/grey.png" if number == 4 else f"{image_id}.jpg"
        picture(number, width, height).convert("L" if number == 4 else "RGB").save(
            folder / "images" / name
        )
        # The stated size is wrong on purpose.
        images.append({"id": image_id, "file_name": name, "width": 640, "height": 480})
        for kind in range(0 if image_id == UNANNOTATED else number + 1):
            own = _annotation(rng, kind % 4, width, height, whole=number == 1)
            annotations.append({"id": 500 - len(annotations), "image_id": image_id, **own})
    rng.shuffle(annotations)
    categories = [{"id": 1, "name": "person"}, {"id": 3, "name": "café"}, {"id": 90, "name": "cup"}]
    file = folder / "instances.json"
    content = {"images": images, "annotations": annotations, "categories": categories}
    file.write_text(json.dumps(content))
    return folder / "images", file


def rewrite(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))
