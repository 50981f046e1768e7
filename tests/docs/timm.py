import tarfile

import torchdali as td
from tests.docs._common import link

WARNINGS = ["unclosed file.*train.tar"]  # timm's reader never closes it


def set_up(names, request):
    with tarfile.open("train.tar", "w") as archive:
        for number in range(3):
            archive.add(f"train/class{number}", f"class{number}")
    for number in range(256):  # a whole batch, since the last one is dropped
        link(names["paths"][0], f"train/class0/copy{number}.jpg")


def after(code, names):
    if "train.tar" in code:
        images, _ = next(iter(td.DataLoader(names["dataset"], 2)))
        assert images.shape == (2, 3, 224, 224) and images.device.type == names["device"].type
