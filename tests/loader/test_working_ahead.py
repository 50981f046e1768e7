"""A script cannot tell that the loader works ahead. The oracle is torch's own loader."""

import dataclasses
import gc
import itertools
import multiprocessing
import random
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import torchdali as td
from tests.helpers import Deferring, as_is, assert_as_torch, assert_same, picture, small, unzip
from torchdali.loader.workers.pool import WorkerBatches

CROP = v1.Compose([v1.CenterCrop(4), v1.PILToTensor()])


@pytest.fixture
def numbered(folder):
    """48 samples, each with its index for a label."""
    return td.datasets.ImageList(sorted(folder.glob("*/*")) * 4, None, CROP)


def both(script, device):
    """What a script gives with our loader and with torch's, from the same seeds."""
    results = []
    for make in (lambda *a, **k: td.DataLoader(*a, device=device, **k), data.DataLoader):
        torch.manual_seed(0)
        random.seed(0)
        results.append(script(make))
    return results


class Calling:
    """A sampler whose `__iter__` calls a function with an object to keep its state in."""

    def __init__(self, function, **state):
        self.function, self.state = function, SimpleNamespace(**state)

    def __iter__(self):
        return self.function(self.state)


def counting_on(state):
    while state.next < 48:
        state.next += 1
        yield state.next - 1
    state.next = 0


def reshuffled(state):
    state.epoch += 1
    yield from np.random.default_rng(state.epoch).permutation(48).tolist()
    state.epoch += 10


def endless():
    while True:
        yield from torch.randperm(48).tolist()


def refilled(state):
    for start in range(0, 48, 3):
        state.batch[:] = range(start, start + 3)
        yield state.batch


def generator():
    return torch.Generator().manual_seed(1)


def sampler(function, **state):
    return {"batch_size": 2, "sampler": Calling(function, **state)}


SAMPLERS = {
    "own cycle": lambda: sampler(lambda own: own.order, order=itertools.cycle(range(48))),
    "own list iterator": lambda: sampler(lambda own: own.order, order=iter([*range(48)] * 9)),
    "own generator": lambda: sampler(lambda own: own.order, order=endless()),
    "so many of a cycle": lambda: sampler(
        lambda own: itertools.islice(own.order, 13), order=endless()
    ),
    "a generator that counts": lambda: sampler(counting_on, next=0),
    "a generator that restarts": lambda: sampler(reshuffled, epoch=0),
    "draws as it goes": lambda: sampler(lambda _: (random.randrange(48) for _ in range(48))),
    "an iterator": lambda: {"batch_size": 2, "sampler": iter([*range(48)] * 9)},
    "batches that go on": lambda: {
        "batch_sampler": Calling(lambda own: own.order, order=([n % 48] for n in itertools.count()))
    },
    "one list for all batches": lambda: {"batch_sampler": Calling(refilled, batch=[])},
    "shuffle": lambda: {"batch_size": 5, "shuffle": True, "generator": generator()},
    "replacement": lambda: {
        "batch_size": 5,
        "sampler": data.RandomSampler(range(48), True, 200, generator()),
    },
}


WITH_WORKERS = "own cycle", "a generator that counts", "shuffle"


@pytest.mark.parametrize(
    ("name", "workers"), [*((name, 0) for name in SAMPLERS), *((name, 1) for name in WITH_WORKERS)]
)
def test_epochs_that_are_cut_short_get_torchs_indices(numbered, kernel_device, name, workers):
    def script(make):
        loader = make(numbered, num_workers=workers, **SAMPLERS[name]())
        return [
            [(labels.tolist(), random.random()) for _, labels in itertools.islice(loader, steps)]
            for steps in (1, 9, 23, 4)
        ]

    ours, theirs = both(script, kernel_device)
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("own cycle", {"num_workers": 1}),
        ("own cycle", {"num_workers": 2, "prefetch_factor": 1}),
        ("own list iterator", {"num_workers": 2, "persistent_workers": True}),
        ("a generator that counts", {"num_workers": 2, "persistent_workers": True}),
        ("so many of a cycle", {"num_workers": 1, "prefetch_factor": 5}),
        ("batches that go on", {"num_workers": 2, "persistent_workers": True}),
    ],
)
def test_worker_processes_take_no_more_indices_than_torchs(numbered, kernel_device, name, options):
    numbered.target_transform = lambda label: label + 100 * data.get_worker_info().id

    def script(make):
        loader = make(numbered, worker_init_fn=int, **options, **SAMPLERS[name]())
        return [
            [labels.tolist() for _, labels in itertools.islice(loader, steps)]
            for steps in (1, 9, 23, 4)
        ]

    ours, theirs = both(script, kernel_device)
    assert ours == theirs


@pytest.mark.parametrize(("workers", "factor", "taken"), [(1, 1, 1), (1, 2, 2), (2, 2, 3)])
def test_the_gpu_works_ahead_within_the_workers_share(
    numbered, kernel_device, monkeypatch, workers, factor, taken
):
    fetched, fetch = [], WorkerBatches.__next__
    monkeypatch.setattr(WorkerBatches, "__next__", lambda self: fetched.append(0) or fetch(self))
    options = {"num_workers": workers, "prefetch_factor": factor, "worker_init_fn": int}
    next(iter(td.DataLoader(numbered, device=kernel_device, **options, **SAMPLERS["own cycle"]())))
    assert len(fetched) == taken


@pytest.mark.parametrize(
    ("options", "is_ahead"),
    [
        ({"shuffle": True}, True),
        ({"shuffle": True, "generator": generator()}, True),
        ({"sampler": data.DistributedSampler(range(48), 1, 0)}, True),
        ({"sampler": data.WeightedRandomSampler([1] * 48, 48)}, True),
        ({"sampler": data.SubsetRandomSampler(range(48))}, True),
        ({"sampler": Calling(reshuffled, epoch=0)}, True),
        ({"sampler": Calling(counting_on, next=0)}, False),
    ],
)
def test_the_loader_works_ahead_where_the_sampler_cannot_tell(
    numbered, kernel_device, options, is_ahead
):
    fetched = []
    numbered.target_transform = lambda label: fetched.append(label) or label
    next(batches := iter(loader := td.DataLoader(numbered, 2, device=kernel_device, **options)))
    assert len(fetched) == (8 if is_ahead else 2)
    list(batches)
    assert ("not drawn from ahead" in loader.explain()) != is_ahead


class Continuing(data.IterableDataset):
    def __init__(self):
        self.numbers, self.transform = itertools.count(), td.defer(CROP)

    def __iter__(self):
        return ((self.transform(picture(0)), number) for number in self.numbers)


def test_an_iterable_dataset_goes_on_where_it_stopped(kernel_device):
    def script(make):
        loader = make(Continuing(), 2)
        return [list(itertools.islice(loader, 2)) for _ in range(3)]

    assert_same(*both(script, kernel_device))


class Uneven(Continuing):
    """Each worker gives so many samples an epoch, and goes on counting in the next."""

    def __init__(self, *lengths):
        super().__init__()
        self.lengths = lengths

    def __iter__(self):
        return itertools.islice(super().__iter__(), self.lengths[data.get_worker_info().id])


@pytest.mark.parametrize(
    ("lengths", "factor", "steps"),
    [
        ((99,), 2, 3),
        ((99,), 5, 1),
        ((99, 99), 1, 3),
        ((99, 99), 2, 5),
        ((9, 0), 3, None),
        ((1, 12, 3), 2, None),
    ],
)
def test_persistent_workers_read_as_far_as_torchs(kernel_device, lengths, factor, steps):
    def script(make):
        options = {"num_workers": len(lengths), "prefetch_factor": factor}
        loader = make(Uneven(*lengths), 1, persistent_workers=True, **options)
        return [[int(label) for _, label in itertools.islice(loader, steps)] for _ in range(3)]

    ours, theirs = both(script, kernel_device)
    assert ours == theirs


def test_the_gpu_works_ahead_of_an_iterable_in_persistent_workers(kernel_device, monkeypatch):
    fetched, fetch = [], WorkerBatches.__next__
    monkeypatch.setattr(WorkerBatches, "__next__", lambda self: fetched.append(0) or fetch(self))
    options = {"num_workers": 2, "persistent_workers": True, "device": kernel_device}
    next(iter(td.DataLoader(Continuing(), 2, **options)))
    assert len(fetched) == 3


@dataclasses.dataclass
class Boxed:
    values: list


BUFFERS = {
    "tensor": (lambda: torch.zeros(1), as_is),
    "array": (lambda: np.zeros(1), as_is),
    "list": (lambda: [0], as_is),
    "dict": (lambda: {0: 0}, as_is),
    "nested": (lambda: [0], lambda buffer: ({"inner": (buffer,)}, Boxed(buffer))),
}


class Reusing(data.Dataset):
    """Each place in a batch has one buffer, which every batch fills again."""

    def __init__(self, make, wrapped):
        self.buffers, self.wrapped, self.transform = [make(), make()], wrapped, td.defer(CROP)

    def __len__(self):
        return 10

    def label(self, index):
        self.buffers[index % 2][0] = index
        return self.wrapped(self.buffers[index % 2])

    def __getitem__(self, index):
        return self.transform(picture(0)), self.label(index)


@pytest.mark.parametrize("kind", BUFFERS)
def test_a_dataset_may_reuse_its_labels(numbered, kernel_device, kind):
    own = Reusing(*BUFFERS[kind])
    numbered.target_transform = own.label

    def script(make):
        loaders = (make(one, 2, collate_fn=unzip) for one in (own, numbered))
        return [repr(labels) for loader in loaders for _, labels in loader]

    ours, theirs = both(script, kernel_device)
    assert ours == theirs and len(set(ours)) == 24


def resize(dataset, step):
    dataset.transform.transforms[0].size = (4 + step, 5)


CHANGES = {
    "a setting": resize,
    "a step": lambda dataset, step: dataset.transform.transforms.insert(1, v1.Pad(1)),
    "the whole": lambda dataset, step: setattr(dataset, "transform", CROP if step % 2 else small()),
    "the targets'": lambda dataset, step: setattr(dataset, "target_transform", step.__add__),
}


@pytest.mark.parametrize("steps", [{1}, {5, 6, 7, 22}], ids=["once", "often"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_transform_applies_from_the_next_batch(folder, device, change, steps):
    def script(make):
        dataset, batches = ImageFolder(folder, small()), []
        for step, batch in enumerate(make(data.ConcatDataset([dataset] * 2), shuffle=True)):
            batches.append(batch)
            if step in steps:
                CHANGES[change](dataset, step)
        return batches

    assert_same(*both(script, device))


@pytest.mark.parametrize("kind", ["defer", "hidden", "shards", "clips"])
def test_other_datasets_follow_a_changed_transform_too(folder, made, kernel_device, kind):
    with tarfile.open(folder / "a.tar", "w") as shard:
        for path in sorted(folder.glob("*/*")):
            (label := folder / f"{path.stem}.cls").write_text("1")
            shard.add(path, path.name), shard.add(label, label.name)

    def script(make):
        transform = v2.Compose([crop := v2.CenterCrop(4), v2.ToImage()])
        if kind == "shards":
            dataset = td.datasets.WebDataset(folder / "a.tar", transform=transform)
        elif kind == "clips":
            dataset = td.datasets.VideoFolder([made("h264.avi")] * 12, 2, transform=crop)
        else:
            dataset = Deferring([picture(0)] * 12, transform, as_is)
        if kind == "hidden":
            dataset.transform = lambda image: td.defer(transform)(image)
        batches = []
        for step, batch in enumerate(itertools.islice(make(dataset), 12)):
            batches.append(batch[0])
            crop.size = (4 + (step >= 0) + (step >= 4) + (step >= 5), 4)
        return batches

    assert_same(*both(script, kernel_device))


EDITS = {
    "a tensor": lambda dataset: dataset.transform.transforms[-1].std.mul_(2),
    "an array": lambda dataset: dataset.transform.transforms[-1].mean.fill(3),
    "the loader": lambda dataset: setattr(dataset, "loader", lambda path: picture(1)),
    "the samples": lambda dataset: setattr(dataset, "samples", dataset.samples[::-1]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_other_edits_apply_from_the_next_batch(folder, device, edit):
    def script(make):
        steps = [v1.CenterCrop(4), v1.ToTensor(), v1.Normalize(np.zeros(3), torch.ones(3))]
        dataset, batches = ImageFolder(folder, v1.Compose(steps)), []
        for batch in make(dataset):
            batches.append(batch)
            if len(batches) == 3:
                EDITS[edit](dataset)
        return batches

    assert_same(*both(script, device))


def test_a_change_does_not_reach_workers_within_the_epoch(folder, kernel_device):
    def script(make):
        dataset = ImageFolder(folder, small())
        return [(batch, resize(dataset, 1))[0] for batch in make(dataset, 2, num_workers=1)]

    assert_same(*both(script, kernel_device))


@pytest.mark.parametrize(("own", "workers"), [(False, 0), (True, 0), (False, 1)])
def test_empty_batches_reach_the_collate_fn(numbered, device, own, workers):
    dataset = Deferring([picture(0)] * 3, CROP, as_is) if own else numbered
    batches = [[], [0], [], [], [1, 2], []]
    options = {"batch_sampler": batches, "num_workers": workers, "worker_init_fn": int}
    assert_as_torch(dataset, device, collate_fn=unzip, **options)


@pytest.mark.parametrize("index", [1.0, "1", np.float32(1), torch.tensor(1.0), None])
def test_an_index_that_is_no_integer_is_refused(folder, numbered, device, index):
    plain = ImageFolder(folder, CROP)
    for dataset, key in ((plain, index), (numbered, index), (data.Subset(plain, [index]), 0)):
        with pytest.raises(TypeError):
            list(data.DataLoader(dataset, sampler=[key]))
        with pytest.raises(TypeError):
            list(td.DataLoader(dataset, sampler=[key], device=device))


class Counted(Continuing):
    def __iter__(self):
        return ((self.transform(picture(number)), number) for number in range(12))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("iterable", [False, True])
def test_two_iterators_each_give_a_whole_epoch(kernel_device, iterable, options):
    dataset = Counted() if iterable else Deferring(range(12), CROP, picture)
    expected = list(data.DataLoader(dataset, 2))
    loader = td.DataLoader(dataset, 2, device=kernel_device, **options)
    assert_same(list(zip(loader, loader, strict=True)), [(batch, batch) for batch in expected])
    peeking = [(batch, step == 2 and next(iter(loader)))[0] for step, batch in enumerate(loader)]
    assert_same([peeking, list(loader)], [expected, expected])


def test_persistent_workers_end_with_their_loader(device):
    children, dataset = set(multiprocessing.active_children()), Deferring(range(2), CROP, picture)
    gc.disable()
    try:
        list(td.DataLoader(dataset, num_workers=1, persistent_workers=True, device=device))
        assert set(multiprocessing.active_children()) <= children
    finally:
        gc.enable()
