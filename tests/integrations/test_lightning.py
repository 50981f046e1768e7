import contextlib
import importlib
import pickle
import re
import warnings
from fractions import Fraction

import numpy as np
import pytest
import torch

import torchdali as td
from tests.helpers import Deferring, assert_same, small
from tests.integrations.common import Stream, doubled, kernels_ran, numbered, paths_in
from tests.loader.resuming import GoingOn
from tests.processes import ROOT, python, torchrun

pytestmark = [
    pytest.mark.filterwarnings(r"ignore:::(lightning|torchmetrics|pkg_resources)"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),
]
# Lightning's advice depends on the hardware, and some of it is attributed to its caller.
on_any_machine = pytest.mark.filterwarnings("default")


@pytest.fixture
def checkout():
    """torchdali as the tests find it: on the path, and perhaps not installed."""
    return importlib.import_module("tests.integrations.lit")


@pytest.fixture
def lit(checkout, monkeypatch, tmp_path_factory):
    """With the entry points of pyproject.toml, and no other way to get the callback."""
    project = (ROOT / "pyproject.toml").read_text()
    groups = re.findall(r'\[project.entry-points."(.*)"\]\n(.*) = "(.*)"', project)
    (info := tmp_path_factory.mktemp("site") / "torchdali-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: torchdali\nVersion: 0\n")
    (info / "entry_points.txt").write_text("".join("[{}]\n{} = {}\n".format(*g) for g in groups))
    monkeypatch.syspath_prepend(info.parent)
    finder = "torchdali.integrations.lightning.missing_callback._calling_trainer"
    monkeypatch.setattr(finder, lambda package: None)
    return checkout


@pytest.fixture(params=["lit", "checkout"])
def either(request):
    return request.getfixturevalue(request.param)


@contextlib.contextmanager
def warns(pattern):
    """pytest's would raise Lightning's own warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", f".*{pattern}")
        yield
    assert any(re.search(pattern, str(one.message)) for one in caught)


def maker(dataset, device="cpu", **options):
    shuffle = not isinstance(dataset, Stream)
    return lambda: td.DataLoader(dataset, 2, **{"shuffle": shuffle, "device": device, **options})


def assert_each_resumes(lit, make, work, **options):
    whole = lit.fit(make, work, **options)
    assert len(whole.saved) > 2 * len(whole.seen) > 0
    for path, count in whole.saved:
        if count < len(whole.seen):
            rest = lit.fit(make, None, path, seed=1, **options).seen
            assert len(rest) == len(whole.seen) - count, path.name
            for ours, expected in zip(rest, whole.seen[count:], strict=True):
                assert all(map(torch.equal, ours, expected)), path.name


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (numbered, {"max_epochs": 3}),
        (numbered, {"max_epochs": -1, "max_steps": 8}),
        (numbered, {"limit_train_batches": 2}),
        (numbered, {"reload_dataloaders_every_n_epochs": 1}),
        (numbered, {"val_check_interval": 2}),
        (Stream, {}),
    ],
    ids=["epochs", "steps", "limited", "reloaded", "often", "no length"],
)
@pytest.mark.slow
def test_each_checkpoint_resumes_exactly(lit, folder, tmp_path, kind, options, validates):
    validation = td.DataLoader(numbered(folder, 2), 2, device="cpu") if validates else None
    options = {"max_epochs": 2, "validation": validation, **options}
    assert_each_resumes(lit, maker(kind(folder, 6)), tmp_path, **options)


@pytest.mark.parametrize("kind", [numbered, Stream])
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.slow
def test_a_run_resumed_from_a_last_step_resumes_again(either, folder, tmp_path, kind, validates):
    lit = either
    validation = td.DataLoader(numbered(folder, 2), 2, device="cpu") if validates else None
    make = maker(kind(folder, 4))
    whole = lit.fit(make, tmp_path, validation=validation).seen
    second = lit.fit(make, tmp_path / "second", tmp_path / "step-2.ckpt", validation)
    assert_same(second.seen, whole[2:])
    for path, count in second.saved:
        if count < 4:
            assert_same(lit.fit(make, None, path, validation).seen, whole[2 + count :])


@pytest.mark.parametrize("kind", [numbered, Stream])
def test_it_resumes_without_the_entry_point(checkout, folder, tmp_path, kind):
    assert_each_resumes(checkout, maker(kind(folder, 4)), tmp_path, max_epochs=2)


def test_it_resumes_when_the_optimizer_asks_for_the_steps(either, folder, tmp_path, monkeypatch):
    """That sets the loaders up before the loop is restored, and Lightning then loads no state."""

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1 / self.trainer.estimated_stepping_batches)

    monkeypatch.setattr(either.Model, "configure_optimizers", configure_optimizers)
    assert_each_resumes(either, maker(numbered(folder, 4)), tmp_path, max_epochs=2)


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 2}], ids=["whole", "limited"])
@pytest.mark.slow
def test_a_sampler_that_goes_on_resumes(lit, folder, tmp_path, options):
    def make():
        return td.DataLoader(numbered(folder), 4, sampler=GoingOn(), device="cpu")

    assert_each_resumes(lit, make, tmp_path, **options)


def test_a_samplers_state_never_keeps_a_checkpoint_from_loading(lit, folder, tmp_path):
    def make():
        return td.DataLoader(numbered(folder), 6, sampler=GoingOn(drawn=Fraction()), device="cpu")

    with warns("leaves out the sampler's state"):
        whole = lit.fit(make, tmp_path, max_epochs=1)
    assert_same(lit.fit(make, None, tmp_path / "step-1.ckpt", max_epochs=1).seen, whole.seen[1:])


def test_one_loader_that_is_reloaded_resumes(lit, folder, tmp_path, monkeypatch):
    def train_dataloader(self):
        return vars(self).setdefault("loader", self.make())

    monkeypatch.setattr(lit.Model, "train_dataloader", train_dataloader)
    options = {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}
    assert_each_resumes(lit, maker(numbered(folder, 4)), tmp_path, **options)


def test_a_subclass_may_add_to_the_state(lit, folder, tmp_path):
    class Adding(td.DataLoader):
        def state_dict(self):
            return {"inner": super().state_dict()}

        def load_state_dict(self, state):
            super().load_state_dict(state["inner"])

    def make():
        return Adding(numbered(folder, 4), 2, True, device="cpu")

    assert_each_resumes(lit, make, tmp_path, max_epochs=-1, max_steps=4)


def test_a_loader_is_its_own_again_after_the_fit(lit, folder):
    loader = maker(Stream(folder, 6))()
    model = lit.fit(lambda: loader, max_steps=1)
    assert type(pickle.loads(pickle.dumps(ours := model.trainer.callbacks[-1]))) is type(ours)
    next(batches := iter(loader))
    state, expected = loader.state_dict(), list(batches)
    loader.load_state_dict(state)
    assert_same(list(loader), expected)


def test_the_callback_imports_nothing_else_of_ours():
    code = "import sys, torchdali.lightning_callback; print(sorted(sys.modules))"
    assert re.findall(r"'(torch[^']*)'", python("-c", code).stdout) == [
        "torchdali",
        "torchdali.lightning_callback",
    ]


def test_a_program_without_torchdali_gets_no_callback():
    code = "import sys; from _torchdali_lightning import *; "
    code += "print(for_lightning(), for_pytorch_lightning(), 'torchdali' in sys.modules)"
    assert python("-c", code).stdout == "[] [] False\n"


def test_trainers_may_share_a_list_of_callbacks(lit, folder, tmp_path):
    """The callback of a resumed run stays in the list, and must not correct a later run."""
    make, shared = maker(numbered(folder, 4)), [lit.lightning.Callback()]
    lit.fit(make, tmp_path)
    lit.fit(make, None, tmp_path / "step-2.ckpt", callbacks=shared)
    lit.fit(make, tmp_path / "later", callbacks=shared)
    alone, later = (torch.load(one / "step-5.ckpt") for one in (tmp_path, tmp_path / "later"))
    counts = [one["loops"]["fit_loop"]["epoch_progress"] for one in (alone, later)]
    assert counts[0] == counts[1]


def test_an_old_lightning_is_refused_only_with_our_loader(either, folder, monkeypatch):
    monkeypatch.setattr("lightning.__version__", "2.5.4")
    with pytest.raises(
        RuntimeError, match=r"needs lightning 2\.5\.5 or newer, and this is 2\.5\.4"
    ):
        either.fit(maker(numbered(folder, 2)))
    assert len(either.fit(lambda: torch.utils.data.DataLoader(torch.ones(2, 1))).seen) == 6


def test_the_generator_of_a_sampler_that_lightning_splits_is_restored():
    splitting = importlib.import_module("lightning.fabric.utilities.distributed")

    def make():
        generator = torch.Generator().manual_seed(0)
        weighted = torch.utils.data.WeightedRandomSampler([1] * 12, 12, generator=generator)
        sampler = splitting.DistributedSamplerWrapper(weighted, num_replicas=2, rank=0)
        return td.DataLoader(range(12), 2, sampler=sampler, device="cpu")

    list(loader := make())
    state, expected = loader.state_dict(), list(loader)
    (loader := make()).load_state_dict(state)
    assert_same(list(loader), expected)


@pytest.mark.slow
def test_two_training_loaders_resume(lit, folder, tmp_path):
    makers = maker(numbered(folder, 6)), maker(numbered(folder, 6), num_workers=1)
    validation = td.DataLoader(numbered(folder, 2), 2, num_workers=1, device="cpu")
    options = {"max_epochs": 2, "validation": [validation, validation]}
    assert_each_resumes(lit, lambda: [make() for make in makers], tmp_path, **options)


@on_any_machine
def test_the_kernels_run_and_resume(lit, folder, tmp_path, kernel_device):
    make = maker(numbered(folder, 4), kernel_device, num_workers=1)
    options = {"accelerator": "auto", "max_epochs": 2}
    assert_each_resumes(lit, make, tmp_path, **options)
    assert kernels_ran(lit.fit(make, **options).trainer.train_dataloader, 8)


def test_the_order_is_that_of_torchs_loader(lit, folder):
    dataset = td.datasets.ImageList(paths_in(folder), None, small())
    theirs = lit.fit(lambda: torch.utils.data.DataLoader(dataset, 2, True))
    assert_same(lit.fit(maker(dataset)).seen, theirs.seen)


@pytest.mark.parametrize("kind", [numbered, Stream])
@pytest.mark.parametrize("steps", [2, 3])
def test_a_run_stopped_by_max_steps_goes_on(lit, folder, tmp_path, kind, steps):
    make, path = maker(kind(folder, 6)), tmp_path / "last.ckpt"
    lit.fit(make, max_epochs=-1, max_steps=steps).trainer.save_checkpoint(path)
    rest = lit.fit(make, None, path, seed=1, max_epochs=-1, max_steps=8).seen
    assert_same(rest, lit.fit(make, max_epochs=-1, max_steps=8).seen[steps:])


@pytest.mark.parametrize(("name", "left"), [("step-1", 5), ("step-3", 3), ("epoch-3", 3)])
def test_a_checkpoint_without_our_state_loads(lit, folder, tmp_path, name, left):
    make, path = maker(numbered(folder, 6)), tmp_path / f"{name}.ckpt"
    lit.fit(make, tmp_path, max_epochs=1)
    checkpoint = torch.load(path, weights_only=True)
    del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    torch.save(checkpoint, path)
    assert len(lit.fit(make, None, path, max_epochs=2).seen) == left


@pytest.mark.parametrize(
    ("count", "shuffle", "cause"), [(8, True, "another data set"), (6, False, "the order")]
)
def test_a_state_that_does_not_fit_is_left_out(lit, folder, tmp_path, count, shuffle, cause):
    lit.fit(maker(numbered(folder, 6)), tmp_path, max_epochs=1)
    other = maker(numbered(folder, count), shuffle=shuffle)
    with warns(f"starts an epoch anew.*{cause}"):
        model = lit.fit(other, None, tmp_path / "step-2.ckpt", max_epochs=2)
    assert len(model.seen) == count - 2
    assert len(lit.fit(other, None, tmp_path / "epoch-3.ckpt", max_epochs=2).seen) == count // 2


def test_a_datasets_own_state_cannot_spoil_a_checkpoint(lit, folder, tmp_path):
    class Stateful(Stream):
        def state_dict(self):
            return {"order": np.arange(3)}

        def load_state_dict(self, state):
            raise AssertionError("weights_only cannot have loaded it")

    assert_each_resumes(lit, maker(Stateful(folder)), tmp_path, max_epochs=1)


def test_a_state_that_cannot_be_made_does_not_stop_the_run(lit, folder, tmp_path):
    class Unlisted(list):
        def __getitem__(self, index):
            raise LookupError("not here")

    dataset = Deferring(paths_in(folder)[:4], small())
    dataset.ids = Unlisted([0])
    loader = td.DataLoader(dataset, 2, device="cpu")
    with warns("has no loader state.*not here"):
        assert len(lit.fit(lambda: loader, tmp_path, max_epochs=1).seen) == 2
    assert len(lit.fit(lambda: loader, None, tmp_path / "epoch-2.ckpt", max_epochs=2).seen) == 2


@pytest.mark.parametrize("in_hook", [False, True])
@on_any_machine
def test_predict_keeps_the_options_and_knows_the_indices(lit, folder, kernel_device, in_hook):
    def make():
        return lit.Subclass(numbered(folder, 5), 2, device=kernel_device, batch_transform=doubled)

    outside, writer = make(), lit.Indices("epoch")
    trainer = lit.trainer(accelerator="auto", callbacks=writer)
    assert trainer.predict(lit.Model(make if in_hook else lambda: outside)) == [[0, 2], [4, 6], [8]]
    assert writer.indices == [[0, 1], [2, 3], [4]]
    assert kernels_ran(trainer.predict_dataloaders, 5)


@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("patched", [False, True])
def test_a_rebuilt_loader_has_the_options_and_counts_for_the_first(lit, folder, in_hook, patched):
    dataset, made = numbered(folder, 3), []

    def make():
        kind = torch.utils.data.DataLoader if patched else lit.Subclass
        made.append(kind(dataset, batch_size=2, device="cpu", batch_transform=doubled))
        made[-1].timeout = 0  # which Lightning notes down within a hook
        return made[-1]

    with td.patch() if patched else contextlib.nullcontext():
        outside, other = make(), make()
        trainer = lit.trainer()
        assert trainer.predict(lit.Model(make if in_hook else lambda: outside)) == [[0, 2], [4]]
    first = made[-1] if in_hook else outside
    assert trainer.predict_dataloaders is not first
    assert (first.stats()["samples"], other.stats()["samples"]) == (3, 0)


def test_fabric_keeps_the_options(lit, folder):
    loader = lit.Subclass(numbered(folder, 4), 2, device="cpu", batch_transform=doubled)
    rebuild = importlib.import_module("lightning.fabric.utilities.data")._update_dataloader
    rebuilt = rebuild(loader, torch.utils.data.DistributedSampler(range(4), 2, 1, False))
    assert [labels.tolist() for _, labels in rebuilt] == [[2, 6]]
    assert loader.stats()["samples"] == 2


@pytest.mark.slow
def test_two_ranks(folder, tmp_path, kernel_place):
    run = torchrun("-m", "tests.integrations.lit", folder, tmp_path, kernel_place)
    assert run.returncode == 0, run.stderr
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    for first, second in zip(*(rank["injected"] for rank in ranks), strict=True):
        epochs = [np.ravel(first[at : at + 3] + second[at : at + 3]).tolist() for at in (0, 3)]
        assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(0, 24, 2))
        assert epochs[0] != epochs[1]
    for number, rank in enumerate(ranks):
        assert rank["validated"] == list(range(number, 11, 2)) * 3
        assert np.concatenate(rank["predicted"]).tolist() == list(range(2 * number, 22, 4))
        for name, rest in rank["resumed"].items():
            assert_same(rest, rank["whole"][int(name[-1]) :])


def test_a_loader_of_torchs_resumes_under_the_patch(lit, folder, tmp_path, kernel_device):
    with td.patch(device=kernel_device), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Lightning's advice depends on the hardware
        dataset = numbered(folder, 4)
        assert_each_resumes(
            lit, lambda: torch.utils.data.DataLoader(dataset, 2, True), tmp_path, max_epochs=2
        )
