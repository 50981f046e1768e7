"""What becomes of each of torchvision's transforms. Running this prints the table in the docs."""

from torchdali.transforms import _container, _lower

FAMILIES = {
    "resize": "_resize",
    "crop, pad, flip": "_crop",
    "convert": "_convert",
    "colour": "_colour",
    "blur, noise, erase": "_blur _noise",
    "warp": "_warp _displace",
    "policies": "_policy",
    "containers": "_container",
    "views": "_views",
    "clips": "_markers",
    "boxes and keypoints": "_asked",
}
OTHERS = {
    "sequences": ["Compose", "Identity"],
    "through `batch_transform`": ["CutMix", "MixUp"],
    "[without a kernel](#without-a-kernel)": [
        "JPEG",
        "Lambda",
        "LinearTransformation",
        "ToPILImage",
    ],
}


def rows():
    modules = {one.__name__.rpartition(".")[2]: one for one in (*_lower.FAMILIES, _container)}
    lowered = {
        family: sorted(name for module in names.split() for name in modules.pop(module).LOWERINGS)
        for family, names in FAMILIES.items()
    }
    assert not modules, "a family is missing from the table"
    return lowered | OTHERS


def table():
    lines = (f"| {family} | `{'`, `'.join(names)}` |" for family, names in rows().items())
    return "\n".join(["| family | transforms |", "|---|---|", *lines])


if __name__ == "__main__":
    print(table())
