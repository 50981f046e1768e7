import os

import pytest
import torch

from examples import action_recognition
from tests.helpers import assert_same, write_pictures
from tests.processes import ROOT, torchrun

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


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_imagenet_example_resumes_to_the_same_weights(tmp_path, place):
    whole = train_imagenet(tmp_path, "whole.pt", place)
    (tmp_path / "whole.pt.0").rename(tmp_path / "cut.pt")
    cut = torch.load(tmp_path / "cut.pt")
    assert (cut["epoch"], cut["step"]) == (0, 2)
    assert not torch.equal(cut["network"]["conv1.weight"], whole["conv1.weight"])
    assert_same(train_imagenet(tmp_path, "cut.pt", place), whole)


def test_the_imagenet_example_runs_with_torchs_loader(tmp_path):
    train_imagenet(tmp_path, "torch.pt", "cpu", source="torch.utils.data")
    assert torch.load(tmp_path / "torch.pt")["loaders"] == [None, None]
