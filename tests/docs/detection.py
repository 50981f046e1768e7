from pathlib import Path

import torch
from PIL import Image

import torchdali as td
from tests.coco import UNANNOTATED, write_coco


def write_split(name):
    images, annotations = write_coco(Path("coco"))
    images.rename(name)
    annotations.rename(f"instances_{name}.json")


def set_up(names, request):
    write_split("train2017")
    names["model"] = lambda images, targets: list(zip(images, targets, strict=True))


def _dataset(names):
    """One with the block's `__getitem__`."""
    paths = names["paths"]
    for path in paths:
        with Image.open(path) as image:
            image.convert("L").save(f"{path.stem}.png")
    members = {
        "__getitem__": names["__getitem__"],
        "__len__": lambda self: len(paths),
        "transforms": staticmethod(td.defer(names["transforms"])),
        "paths": paths,
        "pairs": [(path, f"{path.stem}.png") for path in paths],
        "boxes": [[[2, 3, 20, 24]]] * len(paths),
        "labels": torch.ones(len(paths), 1, dtype=torch.int64),
    }
    return type("Own", (torch.utils.data.Dataset,), members)()


def after(code, names):
    if "train.ids" in code:
        assert len(names["train"]) == 5 and UNANNOTATED not in names["train"].ids
    elif "__getitem__" in code:
        names["dataset"] = _dataset(names)
        loader = td.DataLoader(names["dataset"], 2, collate_fn=td.list_collate)
        (image, _), (target, _) = next(iter(loader))
        moved = target["boxes"] if "boxes" in code else target
        assert image.device.type == moved.device.type == names["device"].type
    elif "PadCollate" in code:
        assert names["masks"].shape == (12, 1, 64, 64) and names["sizes"].shape == (12, 2)
