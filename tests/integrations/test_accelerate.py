import contextlib
import copy
import importlib
import itertools
import multiprocessing
import pickle
import tarfile
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data

import torchdali as td
from tests.datasets.shards.writers import write_shards
from tests.helpers import as_is, assert_same, small
from tests.integrations.common import Stream, doubled, kernels_ran, numbered, paths_in
from tests.loader.resuming import GoingOn
from tests.processes import python, torchrun


@pytest.fixture
def accelerate():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = importlib.import_module("accelerate")
    yield module
    module.state.AcceleratorState._reset_state(reset_partial_state=True)
    module.state.GradientState._reset_state()


@pytest.fixture
def accelerator(accelerate):
    return accelerate.Accelerator(gradient_accumulation_steps=2)


def labels_of(loader):
    return [labels.tolist() for _, labels in loader]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", [numbered, Stream])
def test_loaders_of_one_dataset_each_keep_their_options(
    accelerator, folder, kernel_device, kind, workers
):
    dataset, options = kind(folder, 4), {"num_workers": workers, "device": kernel_device}
    plain, doubling, torchs = accelerator.prepare(
        td.DataLoader(dataset, 2, **options),
        td.DataLoader(dataset, 2, batch_transform=doubled, **options),
        data.DataLoader(dataset, 2),
    )
    assert labels_of(plain) == labels_of(torchs) == [[0, 1], [2, 3]]
    assert labels_of(doubling) == [[0, 2], [4, 6]]
    assert kernels_ran(plain, 4) and kernels_ran(doubling, 4)
    assert type(torchs.base_dataloader) is data.DataLoader


def test_a_prepared_loader_is_accelerates_with_torchs_arguments(accelerate, accelerator, folder):
    loader = td.DataLoader(numbered(folder), 2, collate_fn=list, batch_transform=len, device="cpu")
    prepared = accelerator.prepare(loader)
    assert isinstance(prepared, accelerate.data_loader.DataLoaderShard)
    assert loader.collate_fn is prepared.collate_fn is td.wrap(prepared).collate_fn is list
    assert loader.pin_memory is prepared.pin_memory is td.wrap(prepared).pin_memory is False
    for copied in (pickle.loads(pickle.dumps(prepared)), copy.deepcopy(prepared)):
        assert list(copied) == [2] * 6 and copied.iteration == 1
    assert prepared.iteration == 0


def test_the_settings_of_a_wrapped_loader_can_be_changed(accelerator, folder):
    prepared = accelerator.prepare(td.DataLoader(numbered(folder, 4), 2, device="cpu"))
    wrapped = td.wrap(prepared)
    wrapped.batch_transform = doubled
    assert labels_of(wrapped) == [[0, 2], [4, 6]] and labels_of(prepared) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("wrap", [as_is, td.wrap])
def test_the_options_and_the_kernels_stay(accelerator, folder, kernel_device, wrap):
    dataset = td.datasets.ImageList(["missing.jpg", *paths_in(folder)[:5]], None, small())
    options = {"on_error": "skip", "batch_transform": doubled, "device": kernel_device}
    loader = td.DataLoader(dataset, 2, memory_format=torch.channels_last, **options)
    wrapped = wrap(accelerator.prepare(loader))
    assert accelerator.prepare(wrapped) is wrapped and len(wrapped) == 3
    batches, syncs = [], []
    for batch in wrapped:
        with accelerator.accumulate():
            batches.append(batch)
            syncs.append(accelerator.sync_gradients)
        assert {part.device.type for part in batch} == {accelerator.device.type}
    assert syncs == [False, True, True] and not accelerator.gradient_state.in_dataloader
    assert labels_of(batches) == [[2], [4, 6], [8, 10]]
    assert batches[1][0].is_contiguous(memory_format=torch.channels_last)
    assert wrapped.stats()["augmented"]["gpu"] >= 5 and not wrapped.stats()["augmented"]["cpu"]
    assert_same(batches, list(loader))


def test_a_prepared_loader_of_torchs_keeps_its_order(accelerate, folder, kernel_device):
    settings = accelerate.DataLoaderConfiguration(use_seedable_sampler=True, data_seed=1)
    accelerator = accelerate.Accelerator(dataloader_config=settings)
    theirs, other = (accelerator.prepare(data.DataLoader(numbered(folder), 4, True)) for _ in "ab")
    ours = td.wrap(td.wrap(other, device=kernel_device), move_all=False)
    assert [labels_of(ours), labels_of(ours)] == [labels_of(theirs), labels_of(theirs)]
    for loader in (ours, theirs):
        loader.set_epoch(7)
    assert labels_of(ours) == labels_of(theirs)
    assert kernels_ran(ours, 36) and next(iter(ours))[1].is_cpu


@pytest.mark.parametrize("kind", [numbered, Stream])
@pytest.mark.parametrize("first", [as_is, td.wrap])
@pytest.mark.parametrize("then", [as_is, td.wrap])
def test_skip_first_batches(accelerator, folder, kind, first, then):
    loader = td.DataLoader(kind(folder, 6), 2, device="cpu", batch_transform=doubled)
    skipping = then(accelerator.skip_first_batches(first(accelerator.prepare(loader)), 1))
    ends = [
        (labels.tolist(), accelerator.gradient_state.end_of_dataloader) for _, labels in skipping
    ]
    assert ends == [([4, 6], False), ([8, 10], True)]


@pytest.mark.parametrize("kind", [numbered, Stream])
def test_skipping_needs_no_prepare(accelerator, folder, kind):
    loader = td.DataLoader(kind(folder, 6), 2, device="cpu", batch_transform=doubled)
    assert labels_of(accelerator.skip_first_batches(loader, 1)) == [[4, 6], [8, 10]]


def test_skipping_stays_in_the_epoch(accelerate, folder):
    settings = accelerate.DataLoaderConfiguration(use_seedable_sampler=True, data_seed=1)
    accelerator = accelerate.Accelerator(dataloader_config=settings)
    ours = accelerator.prepare(td.DataLoader(numbered(folder), 2, True, device="cpu"))
    theirs = accelerator.prepare(data.DataLoader(numbered(folder), 2, True))
    for loader in (ours, theirs):
        loader.set_epoch(3)
    assert labels_of(accelerator.skip_first_batches(ours, 2)) == labels_of(theirs)[2:]


def test_a_datapipe_is_prepared(accelerator):
    pipe = data.datapipes.iter.IterableWrapper(range(4))
    prepared = accelerator.prepare(td.DataLoader(pipe, 2, device="cpu"))
    assert [batch.tolist() for batch in prepared] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("kind", [numbered, Stream])
@pytest.mark.parametrize("taken", [1, 2, 3, 4])
@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("wrap", [as_is, lambda one: td.wrap(td.wrap(one))], ids=["alone", "wrap"])
def test_save_state_resumes_exactly(accelerate, folder, tmp_path, kind, taken, stateful, wrap):
    def start(seed):
        torch.manual_seed(seed)
        settings = accelerate.DataLoaderConfiguration(use_stateful_dataloader=stateful)
        accelerator = accelerate.Accelerator(dataloader_config=settings)
        loader = td.DataLoader(kind(folder, 6), 2, kind is numbered, device="cpu")
        loader = wrap(accelerator.prepare(loader))
        if not stateful:
            accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    accelerator, loader = start(0)
    list(loader)
    list(itertools.islice(batches := iter(loader), taken))
    accelerator.save_state(tmp_path / "state")
    expected = [*batches, *loader] if taken < 4 else [*loader, *loader]
    accelerator, loader = start(1)
    accelerator.load_state(tmp_path / "state")
    assert_same([*loader, *loader], expected)


@pytest.mark.parametrize("kind", [numbered, Stream])
def test_a_stateful_loader_keeps_the_kernels_under_the_patch(
    accelerate, folder, tmp_path, kernel_device, kind
):
    def start(seed):
        torch.manual_seed(seed)
        settings = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator = accelerate.Accelerator(dataloader_config=settings)
        with td.patch(device=kernel_device):
            loader = data.DataLoader(kind(folder, 6), 2, kind is numbered, num_workers=1)
            return accelerator, accelerator.prepare(loader)

    accelerator, loader = start(0)
    next(batches := iter(loader))
    accelerator.save_state(tmp_path / "state")
    expected = [*batches, *loader]
    accelerator, loader = start(1)
    accelerator.load_state(tmp_path / "state")
    assert_same([*loader, *loader], expected)
    assert kernels_ran(loader, 10)


def test_a_datasets_own_state_is_left_to_torchdata_under_the_patch(accelerate):
    class Stateful(list):
        def state_dict(self):
            return {}

    settings = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
    accelerator = accelerate.Accelerator(dataloader_config=settings)
    with td.patch(on_error="skip"), pytest.warns(UserWarning, match="CPU and leaves out on_error"):
        with contextlib.suppress(ImportError):  # of torchdata
            accelerator.prepare(data.DataLoader(Stateful([1, 2])))


@pytest.mark.parametrize("taken", [1, 7])
def test_a_samplers_own_state_needs_no_torchdata(accelerate, taken):
    def start():
        settings = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
        with td.patch(device="cpu"):
            loader = data.DataLoader(range(12), batch_sampler=GoingOn(lambda index: [index]))
            return accelerate.Accelerator(dataloader_config=settings).prepare(loader)

    list(loader := start())
    list(itertools.islice(batches := iter(loader), taken))
    state, expected = loader.state_dict(), [*batches, *loader]
    (loader := start()).load_state_dict(state)
    assert_same([*loader, *loader], expected)


def test_a_look_into_another_iterator_does_not_move_the_state(accelerator, folder):
    def make():
        return accelerator.prepare(td.DataLoader(numbered(folder), 2, True, device="cpu"))

    next(batches := iter(loader := make()))
    next(iter(loader))
    next(batches)
    state, expected = loader.state_dict(), list(batches)
    (loader := make()).load_state_dict(state)
    assert_same(list(loader), expected)


@pytest.mark.parametrize("workers", [0, 1])
def test_shards_need_no_wrap_under_the_patch(accelerator, tmp_path, kernel_device, workers):
    def tars():
        return td.datasets.WebDataset(tmp_path / "*.tar", transform=small(), shuffle=True)

    write_shards(tmp_path, [4, 5])
    plain = td.DataLoader(tars(), 2, drop_last=True, device="cpu", batch_transform=doubled)
    first, second = labels_of(plain), labels_of(plain)
    with td.patch(device=kernel_device, batch_transform=doubled):
        loader = data.DataLoader(tars(), 2, drop_last=True, num_workers=workers)
        prepared = accelerator.prepare(loader)
        assert accelerator.prepare(prepared) is prepared and first != second
        assert [labels_of(prepared), labels_of(prepared)] == [first, second]
        assert kernels_ran(prepared, 16) and prepared.num_workers == workers
        prepared.set_epoch(0)
        skipping = accelerator.skip_first_batches(prepared, 1)
        ends = [
            (labels.tolist(), accelerator.gradient_state.end_of_dataloader)
            for _, labels in skipping
        ]
        assert ends == list(zip(first[1:], [False, False, True], strict=True))
        assert kernels_ran(skipping, 8)
        assert labels_of(td.wrap(accelerator.skip_first_batches(prepared, 1))) == first[1:]


@pytest.mark.slow
@pytest.mark.parametrize("early", ["", "import torchdali.integrations"], ids=["before", "after"])
def test_accelerate_may_be_imported_before_or_after_the_loader(early):
    code = f"""if True:
        import sys
        {early}
        assert "accelerate" not in sys.modules
        from accelerate import Accelerator, skip_first_batches as skip
        import torchdali as td
        loader = td.DataLoader(range(6), 2, device="cpu", batch_transform=lambda batch: batch * 2)
        print([batch.tolist() for batch in skip(Accelerator(cpu=True).prepare(loader), 1)])
    """
    run = python("-c", code)
    assert run.stdout == "[[4, 6], [8, 10]]\n", run.stderr


def test_wrap_ends_the_workers_that_a_stateful_loader_has_started(accelerator):
    before = set(multiprocessing.active_children())
    prepared = accelerator.prepare(data.DataLoader(range(4), num_workers=1))
    prepared.use_stateful_dataloader = True
    prepared.base_dataloader._iterator = iter(prepared.base_dataloader)  # as torchdata's does
    (worker,) = set(multiprocessing.active_children()) - before
    td.wrap(prepared)
    assert not worker.is_alive()


def test_a_sampler_that_is_split_already_is_refused(accelerator):
    sampler = td.datasets.EvalSampler(range(8), num_replicas=2, rank=0)
    for way in {"sampler": sampler}, {"batch_sampler": data.BatchSampler(sampler, 2, False)}:
        with pytest.raises(ValueError, match="EvalSampler is split by rank already"):
            accelerator.prepare(td.DataLoader(range(8), **way))


def test_wrap_refuses_the_skip_of_a_stream_that_is_not_prepared(accelerator, folder):
    with pytest.raises(TypeError, match=r"Call `accelerator\.prepare` first"):
        td.wrap(accelerator.skip_first_batches(td.DataLoader(Stream(folder), 2), 1))


def test_an_old_accelerate_is_refused(accelerator, monkeypatch):
    monkeypatch.setattr("accelerate.__version__", "1.3.0")
    refusal = r"needs accelerate 1\.4\.0 or newer, and this is 1\.3\.0"
    with pytest.raises(RuntimeError, match=refusal):
        accelerator.prepare(td.DataLoader(range(4)))
    prepared = accelerator.prepare(data.DataLoader(range(4)))
    with pytest.raises(RuntimeError, match=refusal):
        td.wrap(prepared)


def test_what_a_subclass_adds_is_still_reported(accelerator):
    class Moving(td.DataLoader):
        def __iter__(self):
            yield from super().__iter__()

    with pytest.warns(UserWarning, match=r"leaves out what Moving\.__iter__ adds"):
        accelerator.prepare(Moving(range(3)))


@pytest.mark.slow
def test_two_ranks(folder, tmp_path, kernel_place):
    (shards := tmp_path / "shards").mkdir()
    for number, path in enumerate(paths_in(folder)):
        (label := tmp_path / "label").write_text(str(number))
        with tarfile.open(shards / f"{number % 2}.tar", "a") as archive:
            archive.add(path, f"{number}.jpg")
            archive.add(label, f"{number}.cls")
    run = torchrun("-m", "tests.integrations.accelerated", folder, shards, tmp_path, kernel_place)
    assert run.returncode == 0, run.stderr
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    for rank in ranks:
        for steps in rank["ours"]:
            _, gathered, syncs = zip(*steps, strict=True)
            assert sorted(itertools.chain(*gathered)) == list(range(0, 22, 2))
            assert syncs == (False, True, True)
        assert rank["ours"][0] != rank["ours"][1]
        for name in ("registered", "stateful", "stateful shards"):
            assert len(rank[name][0]) == 5
            assert_same(*rank[name])
    for name in ("dispatched", "undispatched", "shards", "undispatched shards", "patched"):
        assert sorted(np.ravel([rank[name] for rank in ranks])) == list(range(12)), name
