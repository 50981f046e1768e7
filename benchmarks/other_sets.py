"""Large photos and web data, both made from the plain photos."""

import itertools
import random

from PIL import Image

from benchmarks.workload import repeat

_LARGE, _TILE = (4000, 3000), (500, 375)


def _photos(source):
    for path in sorted(source.glob("*/*")):
        with Image.open(path) as image:
            yield path, image.convert("RGB")


def _large(source, folder):
    """Mosaics, since an enlarged photo has far less detail than a camera's."""
    tiles = [photo.resize(_TILE) for _, photo in _photos(source)]
    corners = list(itertools.product(*map(range, (0, 0), _LARGE, _TILE)))
    for number in range(16):
        mosaic, choose = Image.new("RGB", _LARGE), random.Random(number).choice
        for corner in corners:
            mosaic.paste(choose(tiles), corner)
        mosaic.save(folder / f"{number}.jpg", quality=90)


def _web(source, folder):
    """A tenth are progressive, and a twentieth PNG."""
    photos = itertools.islice(itertools.cycle(_photos(source)), 120)
    for number, (path, photo) in enumerate(photos):
        if number % 20 == 0:
            photo.save(folder / f"{number}.png")
        elif number % 10 == 1:
            photo.save(folder / f"{number}.jpg", quality=90, progressive=True)
        else:
            (folder / f"{number}.jpg").write_bytes(path.read_bytes())


def make_sets(source, scratch):
    """Beside the folder of plain photos."""
    for name, make, files, copies in (("large", _large, 8_000, 160), ("web", _web, 60_000, 6_000)):
        originals = scratch / f"{name} originals"
        (originals / "class").mkdir(parents=True)
        make(source, originals / "class")
        (scratch / name).mkdir()
        repeat(originals, scratch / name, files, copies)
