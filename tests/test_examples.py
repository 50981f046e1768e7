import argparse
import os
import re

import pytest
import torch
from PIL import Image

import torchdali as td
from examples import action_recognition, imagenet, multi_crop, segmentation
from tests.helpers import assert_same, write_pictures
from tests.processes import PYTHONPATH, ROOT, python, torchrun

# Keeps each checkpoint, and has convolutions give the same sums in each run.
_KEEPING = """
import itertools, os, shutil, torch
torch.backends.cudnn.deterministic = True
numbers, replace = itertools.count(), os.replace
def keep(draft, path):
    if str(path).endswith(".pt"):
        shutil.copyfile(draft, f"{path}.{next(numbers)}")
    replace(draft, path)
os.replace = keep
"""


@pytest.mark.gpu
def test_actions_are_learnt_from_their_labels():
    assert action_recognition.main() >= 0.95


@pytest.mark.gpu
def test_actions_are_not_learnt_from_shuffled_labels():
    assert action_recognition.main(shuffle_labels=True) < 0.25


def test_the_action_example_runs_to_its_end(capsys):
    accuracy = action_recognition.main(videos=4, epochs=1)
    assert f"held-out frame accuracy {accuracy:.1%}" in capsys.readouterr().out


@pytest.fixture
def emulated(monkeypatch, emulated):
    """The GPU's path, with every tensor on the host."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_the_action_example_draws_its_predictions_for_the_users_export(tmp_path, emulated):
    action_recognition.write_split(tmp_path / "train", 2, 0)
    action_recognition.write_split(tmp_path / "held-out", 1, 0)
    export = tmp_path / "held-out.csv"
    export.write_text("".join(export.read_text().splitlines(keepends=True)[:-1]))
    clips, truth = action_recognition.clips(tmp_path / "held-out", None, "other", info=True)
    assert clips.classes[clips[len(clips) - 1][1][-1]] == "other"

    # A model that is always right gives the export back.
    labels = torch.stack([labels for _, labels, _ in td.DataLoader(clips, None)])
    scores = torch.nn.functional.one_hot(labels, len(clips.classes)).transpose(1, 2).float()
    predicted, accuracy = action_recognition.predict(lambda _: scores, clips, "other")
    again = td.datasets.VideoFolder(tmp_path / "held-out", 16, labels=predicted, target="frame")
    assert accuracy == 1 and torch.equal(torch.stack(list(again.targets)), labels)

    action_recognition.main(tmp_path, tmp_path / "picture.png", epochs=1)
    with Image.open(tmp_path / "picture.png") as picture:
        assert picture.height > td.draw_labels(tmp_path / "held-out", truth).height


def test_the_segmentation_example_finds_the_discs():
    assert segmentation.main(workers=0) > 0.85


def test_the_segmentation_example_leaves_images_and_masks_to_the_gpu(tmp_path, emulated):
    segmentation.write_pairs(tmp_path, 10)
    for loader in segmentation.loaders(tmp_path, 48, workers=0):
        [(images, masks)] = loader
        is_red = images[:, 0] - images[:, 1] > 0.6
        assert (is_red & (masks[:, 0] == 1)).sum() > 0.8 * (is_red | (masks[:, 0] == 1)).sum()
        count = 2 * len(images)
        assert loader.stats()["recorded"] == {"images": count, "on_gpu": count, "turned_real": []}
    assert 0 < segmentation.main(tmp_path, epochs=1, workers=0) <= 1


@pytest.mark.slow
def test_the_multi_crop_example_learns_to_match_views():
    first, *_, last = multi_crop.main()
    assert last > max(1.5 * first, 0.2)


def test_the_multi_crop_example_decodes_each_image_once(tmp_path, emulated):
    multi_crop.write_pictures(tmp_path / "stripes", 8)
    loader = multi_crop.make_loader(tmp_path, 32, workers=0)
    [(views, _)] = loader
    assert [one.shape for one in views] == [(8, 3, 32, 32)] * 2 + [(8, 3, 16, 16)] * 4
    assert not torch.equal(views[0], views[1])
    stats = loader.stats()
    assert sum(stats["decoded"].values()) == 8
    assert stats["decoded"]["cpu"] == stats["augmented"]["cpu"] == 0
    assert len(multi_crop.main(tmp_path, epochs=1)) == 1


@pytest.mark.slow
def test_the_imagenet_example_learns_alone_on_generated_pictures(tmp_path):
    environment = {"PYTHONPATH": PYTHONPATH, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    result = python(ROOT / "examples/imagenet.py", environment=environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(re.findall(r"top-1 ([\d.]+)%", result.stdout)[-1]) > 90
    assert not list(tmp_path.iterdir())


def test_the_imagenet_example_leaves_its_images_to_the_gpu(tmp_path, emulated, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 1)
    imagenet.write_pictures(tmp_path)
    args = argparse.Namespace(data=tmp_path, size=32, batch_size=16, workers=0)
    for loader in imagenet.loaders(args):
        for images, labels in loader:
            assert torch.equal(images.mean((2, 3)).argmax(1), 2 - labels)  # blue, green, red
        assert loader.stats()["augmented"] == {"gpu": len(loader.dataset), "cpu": 0}


def train_imagenet(folder, checkpoint, device, source="torchdali"):
    text, ours = (ROOT / "examples/imagenet.py").read_text(), "from torchdali import DataLoader"
    assert text.count("torchdali") == text.count(ours) == 1
    script = folder / "train.py"
    script.write_text(_KEEPING + text.replace(ours, f"from {source} import DataLoader"))
    for split in ("train", "val"):
        write_pictures(folder / split)
    options = "--model=resnet18 --size=32 --epochs=2 --batch-size=2 --workers=0".split()
    options += "--save-every=2", "--backend=gloo", f"--checkpoint={folder / checkpoint}"
    environment = {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    environment |= {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    result = torchrun(script, folder, *options, environment=environment)
    assert result.returncode == 0, result.stderr
    assert "epoch 1, step 6: top-1" in result.stdout
    return torch.load(folder / checkpoint)["network"]


@pytest.mark.parametrize(
    "place",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_the_imagenet_example_resumes_to_the_same_weights(tmp_path, place):
    whole = train_imagenet(tmp_path, "whole.pt", place)
    (tmp_path / "whole.pt.0").rename(tmp_path / "cut.pt")
    cut = torch.load(tmp_path / "cut.pt")
    assert (cut["epoch"], cut["step"]) == (0, 2)
    assert not torch.equal(cut["network"]["conv1.weight"], whole["conv1.weight"])
    assert_same(train_imagenet(tmp_path, "cut.pt", place), whole)


@pytest.mark.slow
def test_the_imagenet_example_runs_with_torchs_loader(tmp_path):
    train_imagenet(tmp_path, "torch.pt", "cpu", source="torch.utils.data")
    assert torch.load(tmp_path / "torch.pt")["loaders"] == [None, None]
