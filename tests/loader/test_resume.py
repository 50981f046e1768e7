import itertools
import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import torchdali as td
from tests.helpers import Deferring, as_is, assert_same, train_recipe
from tests.loader.resuming import GoingOn, Shuffler, folder_loader, on_cpu, stored
from tests.processes import warm_executable

ROOT = Path(__file__).parents[2]


def interrupted(loader, after):
    """The state after so many batches, and the rest of that epoch and the next."""
    batches = iter(loader)
    assert len(list(itertools.islice(batches, after))) == after
    return stored(loader), [list(batches), list(loader)]


def resumed(loader, state):
    loader.load_state_dict(state)
    return [list(loader), list(loader)]


@pytest.mark.parametrize("after", [0, 1, 4, 6])
@pytest.mark.parametrize("workers", [(0, 2), (2, 0)])
def test_the_rest_is_identical_with_any_worker_count(folder, device, after, workers):
    paths = sorted(folder.glob("*/*"))

    def make(count):
        dataset = Deferring(paths, train_recipe(size=16))
        return td.DataLoader(dataset, 2, True, num_workers=count, device=device)

    state, expected = interrupted(make(workers[0]), after)
    torch.seed()
    assert_same(resumed(make(workers[1]), state), expected)
    assert [len(epoch) for epoch in expected] == [6 - after, 6]
    assert len(json.dumps(state)) < 9000


@pytest.mark.slow
def test_a_killed_process_goes_on_where_it_was(folder, tmp_path, place):
    def run(name, workers, kill_after):
        (tmp_path / name).mkdir(exist_ok=True)
        arguments = folder, place, str(workers), tmp_path / name, str(kill_after)
        command = [warm_executable(), "-m", "tests.loader.resuming", *arguments]
        return subprocess.run(command, cwd=ROOT, start_new_session=True).returncode

    def batches(name):
        return [torch.load(file) for file in sorted((tmp_path / name).glob("*.batch"))]

    assert run("whole", 2, 0) == 0
    # In an epoch, at an epoch's end, and after an epoch's last batch.
    assert [run("cut", *one) for one in ((2, 3), (0, 7), (1, 13), (3, 0))] == [-9, -9, -9, 0]
    assert len(batches("whole")) == 18
    assert_same(batches("cut"), batches("whole"))


def test_earlier_samples_are_not_read_again(folder, device):
    dataset = td.datasets.ImageList(paths := sorted(folder.glob("*/*")), None, train_recipe(size=8))
    batches = iter(loader := td.DataLoader(dataset, 2, True, device=device))
    seen = torch.cat([next(batches)[1] for _ in range(4)])
    state, expected = stored(loader), list(batches)
    for index in seen:
        paths[index].unlink()
    loader = td.DataLoader(dataset, 2, True, device=device)
    loader.load_state_dict(state)
    assert stored(loader) == state
    assert_same(list(loader), expected)


def test_clips_resume(made, device):
    def make():
        paths = [made("h264.avi")] * 2
        clips = td.datasets.VideoFolder(paths, 2, sampling="random", clips_per_video=3, info=True)
        return td.DataLoader(clips, 2, True, device=device)

    def frames(epochs):
        return [(video, info["frame_index"]) for epoch in epochs for video, _, info in epoch]

    state, expected = interrupted(make(), 1)
    assert_same(frames(resumed(make(), state)), frames(expected))


class Counting(Shuffler):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        yield from np.random.default_rng(self.epoch).permutation(self.count).tolist()


class FromOne(Counting):
    epoch = 1


class Wrapping(data.Sampler):
    def __init__(self, inner):
        self._inner = inner

    def __len__(self):
        return len(self._inner)

    def __iter__(self):
        return iter(self._inner)


def seeded_generator():
    return torch.Generator().manual_seed(random.getrandbits(32))


ORDERS = {
    "shuffle": lambda n: {"shuffle": True},
    "generator": lambda n: {"shuffle": True, "generator": seeded_generator()},
    "weighted": lambda n: {"sampler": data.WeightedRandomSampler([1] * n, n)},
    "replacement": lambda n: {"sampler": data.RandomSampler(range(n), True, n, seeded_generator())},
    "distributed": lambda n: {"sampler": data.DistributedSampler(range(n), 2, 1)},
    "python": lambda n: {"sampler": Shuffler(n, random.shuffle)},
    "numpy": lambda n: {"sampler": Shuffler(n, np.random.shuffle)},
    "own python": lambda n: {"sampler": Shuffler(n, None, random.Random())},
    "own numpy": lambda n: {"sampler": Shuffler(n, None, np.random.default_rng())},
    "own epoch": lambda n: {"sampler": Counting(n, None)},
    "own epoch from 1": lambda n: {"sampler": FromOne(n, None)},
    "wrapped": lambda n: {"sampler": Wrapping(Shuffler(n, None, random.Random()))},
}


@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=15)
@given(st.integers(5, 70), st.none() | st.integers(1, 5), st.integers(0, 2), st.floats(0, 1))
def test_any_sampler_resumes(order, count, batch_size, earlier, share):
    def make():
        return td.DataLoader(range(count), batch_size, device="cpu", **ORDERS[order](count))

    loader = make()
    for _ in range(earlier):
        list(loader)
    state, expected = interrupted(loader, max(1, round(share * len(loader))))
    assert_same(resumed(make(), state), expected)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("count", [3, 12, 13])
def test_shuffling_draws_from_a_generator_as_torch_does(count, drop_last):
    def epochs(kind, **options):
        options |= {"generator": torch.Generator().manual_seed(1), "drop_last": drop_last}
        loader = kind(range(count), 4, True, **options)
        return [list(loader) for _ in range(3)]

    assert_same(epochs(td.DataLoader, device="cpu"), epochs(data.DataLoader))


class Drawing(Shuffler):
    """Takes each index out of those that are left, by `shuffle(count)`."""

    def __iter__(self):
        left = list(range(self.count))
        while left:
            yield left.pop((self.shuffle or self.generator.randrange)(len(left)))


DRAWS = {
    "python": lambda: Drawing(40, random.randrange),
    "numpy": lambda: Drawing(40, np.random.randint),
    "torch": lambda: Drawing(40, lambda count: int(torch.randint(count, ()))),
    "own": lambda: Drawing(40, None, random.Random()),
}


@pytest.mark.parametrize(("draws", "workers"), [*((name, 0) for name in DRAWS), ("python", 1)])
def test_a_sampler_that_draws_as_it_goes_resumes_exactly_or_not_at_all(draws, workers):
    def make():
        return td.DataLoader(
            range(40), 2, sampler=DRAWS[draws](), num_workers=workers, device="cpu"
        )

    def steps(loader, batches, disturbed):
        """The loop draws from the sampler's generator after those steps."""
        given = []
        for step, batch in enumerate(batches):
            given.append(batch)
            if step in disturbed:
                next(iter(loader.sampler))
        return given

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    for disturbed, is_exact in (((), True), ({4}, True), ({0, 1, 2}, False)):
        batches = iter(loader := make())
        steps(loader, itertools.islice(batches, 5), disturbed)
        state, expected = stored(loader), list(batches)
        (loader := make()).load_state_dict(state)
        next(iter(loader.sampler))
        if is_exact:
            assert_same(list(loader), expected)
        else:
            with pytest.raises(ValueError, match="a generator of its own"):
                list(loader)
            assert len(list(loader)) == 20


class Finishing:
    """Begins each pass afresh, but finishes the saved one after `load_state_dict`."""

    given = skipped = 0

    def __iter__(self):
        self.given, self.skipped = self.skipped, 0
        for index in np.random.default_rng(0).permutation(12).tolist()[self.given :]:
            self.given += 1
            yield index

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.skipped = state["given"]


STATEFUL = {
    "goes on": lambda: {"batch_size": 2, "sampler": GoingOn()},
    "wrapped": lambda: {"batch_sampler": data.BatchSampler(GoingOn(), 2, False)},
    "batches": lambda: {"batch_sampler": GoingOn(lambda index: [index, 0])},
    "finishes": lambda: {"batch_size": 2, "sampler": Finishing()},
}


@pytest.mark.parametrize(("kind", "workers"), [*((name, 0) for name in STATEFUL), ("goes on", 1)])
@pytest.mark.parametrize("steps", [[2], [None], [None, 2], [1, 2], [None, 6], [None, None]])
@pytest.mark.parametrize("moves_on", [False, True])
def test_a_samplers_own_state_is_resumed(kind, workers, steps, moves_on):
    def run(loader):
        for count in steps:
            list(itertools.islice(batches := iter(loader), count))
        return batches

    def make(kind_of_loader, **options):
        return kind_of_loader(range(12), num_workers=workers, **STATEFUL[kind](), **options)

    batches = run(torchs := make(data.DataLoader))
    expected = [list(torchs if moves_on or steps[-1] is None else batches), list(torchs)]
    run(loader := make(td.DataLoader, device="cpu"))
    (second := make(td.DataLoader, device="cpu")).load_state_dict(stored(loader))
    (third := make(td.DataLoader, device="cpu")).load_state_dict(stored(second))
    if moves_on:  # so that the rest of the saved epoch is left out
        third.set_epoch(len(steps))
    assert_same([list(third), list(third)], expected)


def test_what_the_script_sets_in_a_sampler_within_the_epoch_is_kept():
    def make():
        return td.DataLoader(range(12), 2, sampler=GoingOn(), device="cpu")

    next(batches := iter(loader := make()))
    loader.sampler.stride = 7
    state, expected = stored(loader), [list(batches), list(loader)]
    assert_same(resumed(make(), state), expected)


@pytest.mark.parametrize("first", [0, 1])
def test_another_ranks_sampler_state_is_taken_if_both_began_alike(first):
    def make(drawn):
        return td.DataLoader(range(12), 2, sampler=GoingOn(drawn=drawn), device="cpu")

    list(loader := make(0))
    state = stored(loader) | {"rank": 1}
    assert_same(resumed(make(first), state)[0], list(make(first) if first else loader))


def test_the_scripts_epoch_rules(folder):
    def make():
        return folder_loader(folder, "cpu", sampler=data.DistributedSampler(range(12), 1, 0))

    loader = make()
    loader.sampler.set_epoch(3)
    state, (rest, _) = interrupted(loader, 2)
    assert_same(resumed(make(), state)[0], rest)
    for epoch, count in ((3, 4), (4, 6)):
        for before_loading in (False, True):
            (loader := make()).sampler.set_epoch(epoch * before_loading)
            loader.load_state_dict(state)
            batches = iter(loader)
            if not before_loading:
                loader.sampler.set_epoch(epoch)
            assert len(list(batches)) == count and loader.sampler.epoch == epoch
    loader.load_state_dict(state)
    loader.set_epoch(0)
    with pytest.warns(UserWarning, match="from epoch 3, but the epoch has been set to 0"):
        assert len(list(loader)) == 6


def test_a_sampler_that_hides_its_epoch_is_given_the_loaders():
    class Hiding(Shuffler):
        def set_epoch(self, epoch):
            self.shuffle = lambda order: random.Random(epoch).shuffle(order)

    def make():
        return td.DataLoader(range(12), 2, sampler=Hiding(12, list.sort), device="cpu")

    (loader := make()).set_epoch(3)
    state, expected = interrupted(loader, 2)
    assert_same(resumed(make(), state), expected)


@pytest.mark.parametrize("look", [iter, list, lambda loader: next(iter(loader))])
def test_a_look_into_another_iterator_does_not_move_the_state(look):
    def make():
        return td.DataLoader(range(12), 2, True, device="cpu")

    next(batches := iter(loader := make()))
    look(loader)
    next(batches)
    state, expected = stored(loader), [list(batches), list(loader)]
    assert_same(resumed(make(), state), expected)


def test_a_sampler_of_whole_batches_is_checked_too():
    def make(size, kind=data.RandomSampler):
        sampler = data.BatchSampler(kind(range(12)), size, False)
        return td.DataLoader(torch.arange(12), None, sampler=sampler, device="cpu")

    torch.manual_seed(0)
    state, expected = interrupted(make(2), 2)
    assert_same(resumed(make(2), state), expected)
    with pytest.raises(ValueError, match="batch size of 2, not 4"):
        make(4).load_state_dict(state)
    with pytest.raises(ValueError, match="does not give the order"):
        resumed(make(2, data.SequentialSampler), state)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("after", [1, 2, 3, 4, 8])
def test_bad_samples_resume_alike(folder, device, on_error, after):
    paths = sorted(folder.glob("*/*"))
    for bad in (0, 3, 4):
        paths[bad].write_bytes(b"")

    def make():
        return folder_loader(folder, device, 1, shuffle=False, on_error=on_error)

    state, expected = interrupted(make(), after)
    assert_same(resumed(make(), state), expected)


class Slow(data.Dataset):
    """Sample 0 waits until it is let go."""

    def __init__(self):
        self.go = torch.multiprocessing.Event()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        assert index or self.go.wait(60)
        return index


def test_batches_out_of_order_are_neither_lost_nor_repeated():
    dataset = Slow()
    batches = iter(loader := td.DataLoader(dataset, num_workers=2, in_order=False, device="cpu"))
    early, state = [next(batches), next(batches)], stored(loader)
    dataset.go.set()
    rest = resumed(td.DataLoader(dataset, device="cpu"), state)[0]
    assert rest[0] == 0 and sorted(torch.cat(early + rest).tolist()) == list(range(8))


class Lines(data.IterableDataset):
    def __init__(self, paths):
        self.paths, self.transform = paths, td.defer(train_recipe(size=8))

    def part(self):
        worker = data.get_worker_info()
        return [range(12)] if worker is None else [range(3), range(3, 8), range(8, 12)][worker.id :]

    def __iter__(self):
        for index in torch.tensor(self.part()[0])[torch.randperm(len(self.part()[0]))]:
            yield self.transform(td.EncodedImage(self.paths[index])), index


class StatefulLines(Lines):
    done = 0

    def __iter__(self):
        for index in self.part()[0][self.done :]:
            self.done += 1
            yield self.transform(td.EncodedImage(self.paths[index])), index
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


@pytest.mark.parametrize("kind", [Lines, StatefulLines])
@pytest.mark.parametrize(("workers", "after"), [(0, 2), (3, 1), (3, 3), (3, 5), (3, 7)])
def test_iterable_datasets_resume(folder, device, kind, workers, after):
    paths = sorted(folder.glob("*/*"))

    def make(count=workers):
        return td.DataLoader(kind(paths), 2, num_workers=count, device=device)

    state, expected = interrupted(make(), after)
    assert_same(resumed(make(), state), expected)
    with pytest.raises(ValueError, match=f"split by num_workers={workers}, not 2"):
        make(2).load_state_dict(state)


def test_an_order_that_persistent_workers_may_lose_is_reported(folder):
    def make():
        dataset = Lines(sorted(folder.glob("*/*")))
        return td.DataLoader(dataset, 2, num_workers=1, persistent_workers=True, device="cpu")

    first, _ = interrupted(loader := make(), 1)
    make().load_state_dict(first)
    later, _ = interrupted(loader, 1)
    with pytest.warns(UserWarning, match="samples are repeated and lost"):
        make().load_state_dict(later)


@pytest.mark.filterwarnings("ignore:This iterable dataset is read again")
@pytest.mark.parametrize("earlier", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_a_random_order_in_persistent_workers_resumes(folder, earlier):
    def make():
        dataset = Lines(sorted(folder.glob("*/*")))
        return td.DataLoader(dataset, 1, num_workers=3, persistent_workers=True, device="cpu")

    list(itertools.islice(loader := make(), earlier))
    state, expected = interrupted(loader, 4)
    (loader := make()).load_state_dict(state)
    state, rest = interrupted(loader, 2)
    assert_same(rest, [expected[0][2:], expected[1]])
    assert_same(resumed(make(), state), rest)


def test_a_state_of_another_loader_is_refused_and_changes_nothing(folder, tmp_path):
    state, expected = interrupted(folder_loader(folder, "cpu"), 2)
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert_same(resumed(folder_loader(moved, "cpu"), state), expected)

    def refused(loader, state, text):
        before = stored(loader)
        with pytest.raises(ValueError, match=text):
            loader.load_state_dict(state)
        assert stored(loader) == before

    loader = folder_loader(folder, "cpu")
    refused(folder_loader(folder, "cpu", 3), state, "batch size of 2, not 3")
    refused(loader, state | {"ranks": 2}, "world size of 2, not 1")
    refused(loader, state | {"version": 4}, "Upgrade torchdali")
    refused(loader, {"loader": state}, "not a state of torchdali's loader")
    refused(loader, state | {"generators": {"torch": "abc"}}, "damaged")
    refused(loader, state | {"epoch": {}}, "damaged")
    (moved / "class0/000.jpg").rename(moved / "class0/001.jpg")
    refused(folder_loader(moved, "cpu"), state, "12 samples, whose samples were not these")
    (moved / "class0/001.jpg").unlink()
    refused(folder_loader(moved, "cpu"), state, "12 samples, not ImageFolder of 11 samples")
    halves = [td.DataLoader(half) for half in data.random_split(ImageFolder(folder), [6, 6])]
    refused(halves[0], stored(halves[1]), "another data set")
    with pytest.raises(ValueError, match="does not give the order"):
        resumed(folder_loader(folder, "cpu", shuffle=False), state)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_state_opens(tmp_path, version):
    """Saved after 2 batches of the second epoch, with the labels and first pixels that followed."""
    sample = json.loads((Path(__file__).parent / f"stored/state-v{version}.json").read_text())
    loader = stored_loader(tmp_path, version)
    assert (loader.state_dict().keys() == sample["state"].keys()) == (version == 3)
    batches = on_cpu(itertools.chain(*resumed(loader, sample["state"])))
    assert [labels.tolist() for _, labels in batches] == sample["labels"]
    assert [images[:, 0, 0, 0].tolist() for images, _ in batches] == sample["pixels"]


def stored_loader(folder, version):
    """From version 2 on it has a worker, which draws, and from 3 on a sampler with a state."""
    paths = [folder / f"{number}.png" for number in range(12)]
    for path in paths:
        Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).save(path)
    steps = [v2.RandomCrop(2), *[as_is] * (version > 1)]
    dataset = td.datasets.ImageList(paths, None, v2.Compose(steps))
    order = {"sampler": GoingOn()} if version > 2 else {"shuffle": True}
    return td.DataLoader(dataset, 2, num_workers=int(version > 1), device="cpu", **order)
