import json
from pathlib import Path


def write_activitynet():
    """Labels for the videos that every page has."""
    entry = {"subset": "training", "annotations": [{"segment": [0.4, 2.0], "label": "Surfing"}]}
    database = {video.stem: entry for video in Path("videos").glob("*/*")}
    Path("activity_net.json").write_text(json.dumps({"database": database}))


def set_up(names, request):
    write_activitynet()


def after(code, names):
    if "VideoFolder" in code:
        assert names["video"].shape[1:] == (16, 3, 224, 224) and names["labels"].shape[1:] == (16,)
    pixels = names["video" if "VideoFolder" in code else "images"]
    assert pixels.device.type == names["device"].type
