"""timm's transforms: the kernels against the CPU, and the draws against timm's own objects."""

import copy
import functools
import itertools
import pickle
import random
import tarfile

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image
from timm.data import auto_augment as aa
from timm.data import create_transform, transforms
from torchvision import transforms as v1
from torchvision.datasets.folder import default_loader

import torchdali as td
from tests.helpers import Deferring, as_is, assert_same, load_all, picture
from tests.processes import python
from tests.transforms.comparing import assert_one_distribution, draw, features, load
from tests.transforms.timm_cases import (
    EVERY,
    OPS,
    PARTS,
    RECIPES,
    erasing,
    one_op,
    posterize_to_black,  # noqa: F401
    to_tensor,
    training,
)
from torchdali.transforms.lowering.lower import Link, Lowered, lower, ops_of
from torchdali.transforms.lowering.sample import fresh_key, run_chain


@pytest.mark.parametrize("name", EVERY)
def test_kernels_against_the_cpu(name, small_photos, kernel_device):
    transform = to_tensor(EVERY[name])
    images = small_photos * (2 if name in OPS else 10)
    ours, loader = load(images, transform, kernel_device)
    assert loader.stats()["augmented"] == {"gpu": len(images), "cpu": 0}
    assert_same(ours, load(images, transform, "cpu")[0])


def seed_timm():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.mark.parametrize("name", RECIPES | PARTS)
@pytest.mark.slow
def test_results_come_as_timms_do(name, kernel_device):
    image = picture(3, 31, 26).point(lambda value: 20 + value * 3 // 4)
    transform = to_tensor((RECIPES | PARTS)[name])
    ours = features(load([image] * 300, transform, kernel_device)[0])
    seed_timm()
    assert_one_distribution(ours, features([transform(image) for _ in range(300)]))


@pytest.mark.parametrize("name", aa.NAME_TO_OP)
@pytest.mark.parametrize("magnitude", [0, 3, 9, 25])
def test_a_fixed_magnitude_gives_timms_images(name, magnitude):
    image = picture(3, 15, 12).point(lambda value: 20 + value * 3 // 4)
    transform = one_op(name, magnitude, magnitude_std=0, magnitude_max=20)
    whole = v1.Compose([transform, v1.PILToTensor()])
    ours = [view.movedim(0, 2).numpy() for (view,) in load([image] * 80, whole, "cpu")[0]]
    seed_timm()
    theirs = [transform(image) for _ in ours]
    if name == "GaussianBlurRand":  # which draws its radius at any magnitude
        assert_one_distribution(*([[np.std(one)] for one in side] for side in (ours, theirs)))
    else:
        assert {one.tobytes() for one in ours} == {one.tobytes() for one in theirs}


def calls_of(transform, count):
    """For each image, the number and the argument of each op that timm applies."""
    spy, calls = copy.deepcopy(transform), []
    for number, op in enumerate(getattr(spy, "ops", None) or itertools.chain(*spy.policy)):
        op.aug_fn = lambda x, value=0, n=number, **_: calls[-1].append((n, value)) or x
    seed_timm()
    for _ in range(count):
        calls.append([])
        spy(Image.new("RGB", (1, 1)))
    return calls


@pytest.mark.parametrize(
    "policy",
    ["rand-m9-mstd0.5-inc1", "rand-m12-mstd101-mmax11-p0.3", "rand-n5-p1-t3aw", "v0", "augmix"],
)
def test_ops_and_arguments_come_as_often_as_timms(policy):
    transform = training(policy, hflip=0).transforms[1]
    is_op = [name.startswith("op_") for name in lower(transform)[0].op.fields]
    rows, at = draw(transform, 24, 24, 3000), np.flatnonzero(is_op)
    ours = [
        [(n, value) for n, value in zip(row[at], row[at + 1], strict=True) if n >= 0]
        for row in rows
    ]
    theirs = calls_of(transform, 3000)

    def summary(calls):
        numbers = [number for number, _ in calls] or [-1]
        return len(calls), len(set(numbers)), numbers[0], numbers[-1]

    assert_one_distribution(list(map(summary, ours)), list(map(summary, theirs)))
    ours, theirs = (np.concatenate([one for one in side if one]) for side in (ours, theirs))
    assert set(ours[:, 0]) == set(theirs[:, 0])
    for number in set(theirs[:, 0]):
        assert_one_distribution(*(side[side[:, 0] == number, 1:] for side in (ours, theirs)))


def test_augmix_weights_come_as_timms_do():
    rows = draw(aa.augment_and_mix_transform("augmix-w4-a0.4", {}), 9, 9)
    generator = np.random.default_rng(0)
    theirs = np.c_[generator.beta(0.4, 0.4, len(rows)), generator.dirichlet([0.4] * 4, len(rows))]
    assert_one_distribution(rows[:, 1:6], theirs)


def test_the_frames_of_a_clip_are_erased_as_a_batch_is():
    transform, clip = erasing(0.7, num_splits=3), torch.ones(3, 1, 12, 14)
    chain = lower(transform)
    seed_timm()
    ours = [run_chain(chain, clip, fresh_key()) for _ in range(300)]
    theirs = [transform(clip.clone()) for _ in ours]
    sums = ([[*x.sum((1, 2, 3)), (x[1] - x[2]).sum()] for x in side] for side in (ours, theirs))
    assert_one_distribution(*sums)


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "bicubic", "crop_pct": 0.95},
        {"interpolation": "lanczos"},
        {"crop_mode": "border", "interpolation": "hamming"},
        {"input_size": (3, 96, 160), "interpolation": "bicubic"},
        {"crop_mode": "squash", "crop_pct": 1.0, "interpolation": "nearest"},
        {"crop_mode": "border", "crop_pct": 1.0, "input_size": 127},
        {"crop_mode": "border", "input_size": (3, 101, 64), "use_prefetcher": True},
        {"crop_border_pixels": 7, "normalize": False},
        {"is_training": True, "no_aug": True, "interpolation": "random"},
    ],
    ids=str,
)
def test_evaluation_is_identical_to_timms(options, photo_paths, device):
    paths, transform = photo_paths[:: len(photo_paths) // 6], create_transform(**options)
    ours, loader = load_all(td.datasets.ImageList(paths, transform=transform), device)
    assert loader.stats()["augmented"]["cpu"] == (len(paths) if device == "cpu" else 0)
    assert_same(ours, [transform(default_loader(path)) for path in paths])


def changed(transform, **settings):
    vars(transform).update(settings)
    return transform


def with_op(**settings):
    return aa.RandAugment([changed(aa.AugmentOp("Rotate"), **settings)])


def without(transform, name):
    delattr(transform, name)
    return transform


class OwnTrim(transforms.TrimBorder):
    pass


class OwnOp(aa.AugmentOp):
    pass


UNKNOWN = {
    "subclass": OwnTrim(2),
    "subclassed op": aa.RandAugment([OwnOp("Invert")]),
    "callable op": aa.AutoAugment([[as_is]]),
    "aug_fn": with_op(aug_fn=functools.wraps(aa.rotate)(lambda image, *_, **__: image)),
    "another op's aug_fn": with_op(aug_fn=aa.shear_x),
    "level_fn": with_op(level_fn=lambda *_: (3,)),
    "op's argument": with_op(kwargs={"fillcolor": 0, "resample": 2, "expand": True}),
    "op's filter": with_op(kwargs={"fillcolor": 0, "resample": Image.Resampling.LANCZOS}),
    "op's new setting": with_op(jitter=1),
    "too few weights": aa.RandAugment([aa.AugmentOp("Invert")], 2, [1.0]),
    "patched method": changed(aa.AugMixAugment(aa.augmix_ops()), _apply_basic=print),
    "new setting": changed(erasing(), shape="round"),
    "missing setting": without(transforms.ResizeKeepRatio(8), "longest"),
    "float64": transforms.ToTensor(torch.float64),
    "ToNumpy": transforms.ToNumpy(),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_may_differ_from_the_kernels_stays_the_users_own_object(name):
    assert lower(UNKNOWN[name]) == (Link(UNKNOWN[name]),)


@pytest.mark.filterwarnings("ignore:Most images are made on the CPU")
def test_naflex_runs_as_its_own_objects(kernel_device):
    transform = create_transform(naflex=True, patch_size=4, max_seq_len=30, patchify=True)
    dataset = Deferring([picture(0), picture(1)], transform, as_is)
    ((ours, _),) = td.DataLoader(dataset, 2, device=kernel_device)
    assert_same(ours["patches"][1], transform(picture(1))["patches"])


def test_workers_change_no_draw(folder, kernel_device):
    dataset = Deferring(sorted(folder.glob("*/*")), RECIPES["deit"]())
    ours, loader = load_all(dataset, kernel_device, batch_size=6, num_workers=1)
    assert loader.stats()["augmented"] == {"gpu": 12, "cpu": 0}
    assert_same(ours, load_all(dataset, "cpu")[0])


@pytest.mark.parametrize("name", RECIPES)
def test_ops_survive_the_way_from_a_worker(name):
    transform = RECIPES[name]()
    ops, again = (ops_of(lower(one)) for one in (transform, pickle.loads(pickle.dumps(transform))))
    assert len(ops) == len(transform.transforms)
    assert {ops} == {again, pickle.loads(pickle.dumps(ops))}


@pytest.mark.parametrize(
    "change",
    [
        lambda rand, auto: setattr(rand.ops[3], "magnitude", 2),
        lambda rand, auto: rand.ops[3].kwargs.update(fillcolor=0),
        lambda rand, auto: rand.ops.pop(),
        lambda rand, auto: setattr(auto.policy[2][1], "prob", 0.123),
        lambda rand, auto: auto.policy[2].pop(),
    ],
)
def test_a_lowered_policy_notices_a_change(change):
    policies = aa.rand_augment_transform("rand-tweights", {}), aa.auto_augment_transform("v0", {})
    lowered = Lowered(v1.Compose(policies))
    assert lowered.is_current()
    change(*policies)
    assert not lowered.is_current()


def test_timm_is_not_imported_for_other_transforms():
    code = (
        "import sys, torchdali.transforms.lowering.lower as m;"
        "m.lower(m.v1.Compose([m.v1.Pad(1), abs]));"
        "print('timm' in sys.modules)"
    )
    assert python("-c", code, warm=True).stdout == "False\n"


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
def test_mixup_as_a_batch_transform(mode, folder, device):
    mixup = timm.data.Mixup(0.8, 1.0, mode=mode, num_classes=3)
    dataset = td.datasets.ImageFolder(folder, RECIPES["deit"]())

    def batches(**options):
        seed_timm()
        return list(td.DataLoader(dataset, 4, device=device, **options))

    ours = batches(batch_transform=lambda batch: mixup(*batch))
    assert_same(ours, [mixup(*batch) for batch in batches(move_all=True)])
    assert ours[0][1].shape == (4, 3)


timm_leaves_files_open = pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")


def timms_loader(dataset):
    return timm.data.create_loader(
        dataset, 24, 5, use_prefetcher=False, num_workers=0, persistent_workers=False
    )


@timm_leaves_files_open
def test_timms_folder_dataset_and_loader_have_a_fast_route(folder, kernel_device):
    for old, new in (("class1", "class10"), ("class0", "class9")):  # timm sorts numbers by value
        (folder / old).rename(folder / new)
    dataset = timm.data.create_dataset("", str(folder))
    fast = td.datasets.ImageList(*zip(*dataset.reader.samples, strict=True))
    loader = td.wrap(timms_loader(fast), device=kernel_device, worker_init_fn=None)
    assert_same(list(loader), list(timms_loader(dataset)))
    assert loader.stats()["augmented"] == {"gpu": 12, "cpu": 0}
    assert "native threads" in loader.explain()


@timm_leaves_files_open
def test_timms_tar_dataset_has_a_fast_route(folder, tmp_path, kernel_device):
    with tarfile.open(tmp_path / "images.tar", "w") as archive:
        for one in folder.iterdir():
            archive.add(one, one.name)
    make = functools.partial(timm.data.create_dataset, "", str(tmp_path / "images.tar"))
    plain, fast = make(), make(load_bytes=True)
    theirs = list(timms_loader(plain))
    deferred = td.defer(plain.transform)
    fast.transform = lambda data: deferred(td.EncodedImage(data))
    loader = td.DataLoader(fast, 5, device=kernel_device)
    assert_same(list(loader), theirs)
    assert loader.stats()["augmented"] == {"gpu": 12, "cpu": 0}
