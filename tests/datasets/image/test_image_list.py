"""`ImageList` behaves as the plain lists that it packs."""

import copy
import os
import pickle
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import torchdali as td
from tests.helpers import assert_as_torch, small
from torchdali.datasets import ImageList
from torchdali.datasets.image import packed_list

texts = st.text("ab/.é\0\udc80\ud83d", max_size=5)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(packed_list, "_CHUNK", 3)


@pytest.fixture
def paths(folder):
    return sorted(map(str, folder.glob("*/*")))


def labels_of(dataset, device):
    return [label for _, own in td.DataLoader(dataset, 5, device=device) for label in own.tolist()]


@hypothesis.given(
    st.lists(texts | texts.map(Path) | st.binary(max_size=4), max_size=10),
    st.none() | texts | texts.map(Path),
    st.sampled_from([list, iter]),
    st.lists(st.integers(0, 9)),
)
def test_paths_are_joined_as_by_os_path(paths, root, form, batch):
    dataset = ImageList(form(paths), root=root)
    dataset.loader = str
    expected = [(os.path.join(root or "", os.fsdecode(one)), at) for at, one in enumerate(paths)]
    assert list(dataset) == expected
    batch = [at for at in batch if at < len(paths)]
    rows = dataset._packed_list.rows(np.array(batch, np.int64))
    assert list(zip(*rows, strict=True)) == [expected[at] for at in batch]
    assert [dataset[at - len(paths)] for at in range(len(paths))] == dataset.samples == expected


@pytest.mark.parametrize(
    "labels",
    [
        [3, -1, 0, 2**31 - 1],
        [3, 1, 0, 2**70],
        [3, True, 0, 1],
        [3, 1, 0, True],
        [3, b"", object, 2**31],
        [3, 1, 0, np.int8(1)],
        ("a", None, {"b": 1}, 0.5),
        range(9, 1, -2),
        np.arange(4, dtype=np.uint8),
        np.array(list("abcd")),
        np.eye(4),
        torch.arange(4),
        torch.eye(4),
        torch.eye(4, requires_grad=True),
    ],
)
def test_labels_keep_their_values_and_types(labels):
    for given in (labels, iter(labels)):
        dataset = ImageList(list("abcd"), given)
        dataset.loader = str
        for own in ([label for _, label in dataset], dataset.targets):
            assert repr(own) == repr(list(labels))
            assert list(map(type, own)) == list(map(type, labels))


def test_later_changes_to_the_arguments_do_not_reach_it():
    for labels in ([1, 2], np.array([1, 2])):
        dataset = ImageList(paths := ["a", "b"], labels)
        paths[0], labels[0] = "c", 7
        assert dataset.samples == [("a", 1), ("b", 2)]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_loader_makes_neither_list(paths, device, workers):
    dataset = ImageList(paths, torch.eye(12), small(), torch.neg)
    assert_as_torch(dataset, device, 5, shuffle=True, num_workers=workers)
    assert not {"samples", "targets"} & {*vars(dataset), *vars(dataset._packed_list)}


def test_samples_rule_once_they_are_made(paths, device):
    dataset = ImageList(paths, transform=small())
    shallow = copy.copy(dataset)
    dataset.targets[0] = 50
    assert labels_of(dataset, device) == list(range(12)) and dataset.targets[0] == 50
    dataset.samples[1] = Path(paths[0]), 60
    del dataset.samples[3:]
    assert labels_of(dataset, device) == labels_of(shallow, device) == [0, 60, 2]
    assert shallow.samples is dataset.samples and shallow.targets is dataset.targets
    dataset.samples = [(paths[4], 70)]
    assert labels_of(dataset, device) == [70] and len(shallow) == 3
    assert_as_torch(shallow, device, 2)


def test_an_epoch_keeps_its_samples_when_others_are_assigned(paths, device):
    dataset = ImageList(paths * 3, transform=small())
    batches = iter(td.DataLoader(dataset, 1, device=device))
    next(batches)
    dataset.samples = dataset.samples[:2]
    assert [int(label) for _, label in batches] == list(range(1, 36))


def test_another_loader_is_called(paths, device):
    dataset = ImageList(paths, transform=small())
    usual = dataset.loader
    dataset.loader = lambda path: usual(path).rotate(180)
    assert_as_torch(dataset, device, 5)


class Shortened(ImageList):
    def __init__(self, paths):
        self.samples = None
        super().__init__(paths, transform=small())
        self._rows = "its own"

    def __len__(self):
        return 4


class Reversed(ImageList):
    @property
    def samples(self):
        return self.kept[::-1]

    @samples.setter
    def samples(self, samples):
        self.kept = samples


def test_subclasses(paths, device):
    assert labels_of(Shortened(paths), device) == [0, 1, 2, 3]
    assert labels_of(Reversed(paths[:3], transform=small()), device) == [2, 1, 0]


def test_it_pickles(paths):
    dataset = ImageList(paths, range(5, 17), small())
    back = pickle.loads(pickle.dumps(dataset))
    assert back.samples == list(zip(paths, range(5, 17), strict=True))


def test_a_path_takes_little_more_than_its_letters(monkeypatch):
    monkeypatch.undo()
    count = 50_000
    dataset = ImageList((f"{at:050}" for at in range(count)), (at + 999 for at in range(count)))
    dataset.loader = str
    assert dataset[-1] == (f"{count - 1:050}", count + 998)
    text, edges, labels = (
        vars(dataset._packed_list)[name] for name in ("_text", "_edges", "labels")
    )
    assert sum(memoryview(one).nbytes for one in (text, edges, labels)) < 64 * count


@hypothesis.given(texts, st.lists(texts, min_size=1, max_size=12), st.integers(1, 6))
def test_paths_with_a_common_start_come_back_whole(stem, rests, chunk):
    paths = [rest if len(rest) == 5 else stem + rest for rest in rests]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packed_list, "_CHUNK", chunk)
        assert [path for path, _ in ImageList(paths).samples] == paths
