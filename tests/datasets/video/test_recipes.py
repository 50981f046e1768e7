"""The steps of the recipes for video, against torchvision, timm and Pillow on each frame."""

import functools
import itertools
import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import Mixup, auto_augment
from timm.data.random_erasing import RandomErasing
from torchvision import tv_tensors
from torchvision.models import video as models
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import torchdali as td
from tests import videos
from tests.helpers import Deferring, assert_same, assert_within_one_level, seeded
from tests.transforms.comparing import assert_one_distribution
from torchdali import transforms as T
from torchdali.datasets import VideoFolder

BICUBIC = {"interpolation": Image.Resampling.BICUBIC}
FLOATS = v2.ToDtype(torch.float32, scale=True)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return videos.write(tmp_path_factory.mktemp("recipes") / "a.mp4", size=(80, 60))


def load(dataset, device, **options):
    """The first batch, after a check that the kernels have made it, where there are any."""
    torch.manual_seed(0)
    loader = td.DataLoader(dataset, len(dataset), device=device, **options)
    (batch,) = loader
    assert loader.stats()["augmented"]["cpu" if device == "cpu" else "gpu"] == len(dataset)
    return batch


@pytest.mark.parametrize(
    ("weights", "layout"),
    [
        (models.R3D_18_Weights, "TCHW"),
        (models.MViT_V2_S_Weights, "CTHW"),
        (models.Swin3D_T_Weights, "THWC"),
    ],
)
def test_a_preset_gives_torchvisions_clip(data, weights, layout, device):
    preset = v2.Compose([v2.UniformTemporalSubsample(2), weights.DEFAULT.transforms()])
    paths = [data / "videos/mmaction_test.mp4", data / "formats/ucf101_v_Biking_g06_c03.avi"]
    dataset = VideoFolder(paths, 4, step=10**6, transform=preset, layout=layout)
    ((theirs, _),) = torch.utils.data.DataLoader(dataset, 2)
    assert_within_one_level([load(dataset, device)[0].cpu()], [theirs], 1 / 255 / 0.21)
    if device != "cpu":
        text = td.DataLoader(dataset, 2, device=device).explain()
        assert str(list(theirs.shape)) in text and "no kernel" not in text


@pytest.mark.filterwarnings("ignore:.*(has no kernel|on the CPU)")
@pytest.mark.parametrize("frames", [3, 4])
def test_a_preset_that_is_not_last(path, frames, device):
    steps = v2.Compose([models.R3D_18_Weights.DEFAULT.transforms(), v2.CenterCrop(9)])
    dataset = VideoFolder(path, frames, step=20, transform=steps, layout="CTHW")
    ((ours, _),) = td.DataLoader(dataset, 2, device=device)
    assert_same(ours, next(iter(torch.utils.data.DataLoader(dataset, 2)))[0])


@pytest.mark.filterwarnings("ignore:.*on the CPU")
def test_a_deferred_preset_and_what_follows_it(path, device):
    preset = models.R3D_18_Weights.DEFAULT.transforms()
    make = functools.partial(td.EncodedClip, frame_indices=range(4))
    dataset = Deferring([path], preset, make)
    assert_within_one_level(load(dataset, device)[0].cpu(), [dataset[0][0]], 1 / 255 / 0.21)
    first = td.defer(preset)
    dataset = Deferring([path], v2.UniformTemporalSubsample(2), lambda one: first(make(one)))
    ((ours, _),) = td.DataLoader(dataset, device=device)
    assert ours.shape[1:] == dataset[0][0].shape == (2, 4, 112, 112)


def on_each_frame(function, clip):
    return torch.stack([F.pil_to_tensor(function(F.to_pil_image(frame))) for frame in clip])


@pytest.mark.parametrize(
    "name",
    "AutoContrast Equalize Invert Rotate PosterizeIncreasing SolarizeIncreasing SolarizeAdd "
    "ColorIncreasing ContrastIncreasing BrightnessIncreasing SharpnessIncreasing ShearX ShearY "
    "TranslateXRel TranslateYRel GaussianBlur".split(),
)
def test_each_frame_gets_what_timm_gives_its_picture(path, name, device, monkeypatch):
    policy = auto_augment.RandAugment([auto_augment.AugmentOp(name, 1, 7, BICUBIC)], 1)
    ours, _ = load(VideoFolder(path, 3, step=13, transform=T.OnFrames(policy)), device)
    for clip, (plain, _) in zip(ours.cpu(), VideoFolder(path, 3, step=13), strict=True):
        errors = []
        for sign in (1, -1):
            monkeypatch.setattr(auto_augment, "_randomly_negate", lambda v, sign=sign: sign * v)
            errors.append((clip.int() - on_each_frame(policy, plain)).abs())
        error = min(errors, key=torch.sum)
        is_warp = name.startswith(("Rotate", "Shear", "Translate"))
        assert (error <= 1).float().mean() >= 0.99 if is_warp else not error.any()


@pytest.mark.parametrize(
    "policy",
    [
        auto_augment.rand_augment_transform("rand-m7-n4-mstd0.5-inc1", dict(BICUBIC)),
        auto_augment.auto_augment_transform("original", {"translate_const": 9}),
        auto_augment.augment_and_mix_transform("augmix-m3-w2", {"translate_const": 9}),
        auto_augment.augment_and_mix_transform("augmix-m3-w2-b1", {"translate_const": 9}),
    ],
    ids=["rand", "auto", "mix", "blend"],
)
def test_a_clips_frames_share_one_draw(path, policy, kernel_device):
    """With a stride past the end, a clip's last two frames are the video's last."""
    options = {"sampling": "uniform", "clips_per_video": 12, "transform": T.OnFrames(policy)}
    dataset = VideoFolder(path, 3, 50, **options)
    ours, on_cpu = (load(dataset, device)[0].cpu() for device in (kernel_device, "cpu"))
    assert_same(ours[:, 1], ours[:, 2])
    assert len(ours.flatten(1).unique(dim=0)) > 6
    assert ((ours.int() - on_cpu).abs() <= 1).float().mean() >= 0.99
    alone = dataset[0][0]
    assert alone.shape == ours.shape[1:] and torch.equal(alone[1], alone[2])


@pytest.mark.parametrize("mode", ["const", "pixel"])
def test_erasing_takes_one_box_out_of_every_frame(path, mode, device):
    erase = v2.Compose([FLOATS, T.OnFrames(RandomErasing(1, mode=mode))])
    ours, _ = load(VideoFolder(path, 4, step=12, transform=erase), device)
    plain, _ = load(VideoFolder(path, 4, step=12, transform=FLOATS), device)
    boxes = set()
    for clip, changed in zip(ours.cpu(), (ours != plain).cpu(), strict=True):
        rows, columns = changed.any(0).any(0).nonzero().T
        box = (
            rows.min().item(),
            rows.max().item() + 1,
            columns.min().item(),
            columns.max().item() + 1,
        )
        inside = clip[..., box[0] : box[1], box[2] : box[3]]
        assert inside[0, 0].numel() <= 0.36 * 80 * 60
        assert 0.8 < inside.std() < 1.2 if mode == "pixel" else not inside.any()
        boxes.add(box)
    assert len(boxes) == len(ours)


@pytest.mark.parametrize("mode", ["rand", "pixel"])
def test_each_frame_is_erased_with_noise_of_its_own(path, mode, kernel_device):
    erase = v2.Compose([FLOATS, T.OnFrames(RandomErasing(1, 0.3, 0.33, mode=mode))])
    dataset = VideoFolder(path, 4, step=12, transform=erase)
    (ours, _), (on_cpu, _) = load(dataset, kernel_device), load(dataset, "cpu")
    torch.testing.assert_close(ours.cpu(), on_cpu)
    plain, _ = load(VideoFolder(path, 4, step=12, transform=FLOATS), "cpu")
    for clip, changed in zip(ours.cpu(), (ours.cpu() - plain).abs() > 1e-6, strict=True):
        noise = clip[:, changed.all(0)]
        assert noise.shape[1] > 3000 and len(noise[:, 0].unique()) == 4
        assert mode == "rand" or (torch.corrcoef(noise) - torch.eye(4)).abs().max() < 0.1


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
@pytest.mark.parametrize("before", [[], [v2.GaussianBlur(3)]])
def test_bare_erasing_draws_for_each_frame(path, mode, before, kernel_device):
    erase = RandomErasing(0.6, mode=mode, max_count=2, num_splits=3)
    steps = [v2.UniformTemporalSubsample(6), FLOATS, *before, erase, v2.CenterCrop(56)]
    dataset = VideoFolder(path, 8, step=4, transform=v2.Compose(steps), layout="CTHW")
    (ours, _), (on_cpu, _) = load(dataset, kernel_device), load(dataset, "cpu")
    torch.testing.assert_close(ours.cpu(), on_cpu, atol=1e-4, rtol=0)
    erase.probability = 0
    changed = ((on_cpu - load(dataset, "cpu")[0]).abs() > 1e-4).any(1).flatten(2)
    assert not changed[:, :2].any() and 0.3 < changed[:, 2:].any(2).float().mean() < 0.9
    erased = changed[changed.any(2)]
    assert len(erased.unique(dim=0)) == len(erased)


def test_bare_erasing_has_timms_distribution(tmp_path, kernel_device):
    path = videos.write(tmp_path / "a.mp4", size=(16, 12), ticks=range(3))
    erase, ones = RandomErasing(0.7, max_count=2, device="cpu"), v2.Normalize([-1] * 3, [1] * 3)
    transform = v2.Compose([FLOATS, ones, erase])
    dataset = VideoFolder(path, 3, sampling="uniform", clips_per_video=400, transform=transform)
    ours = load(dataset, kernel_device)[0].cpu()
    random.seed(0)
    theirs = erase(torch.ones(1200, 3, 12, 16)).view(ours.shape)
    areas = [(one == 0).sum((2, 3, 4)) for one in (ours, theirs)]
    assert_one_distribution(*(torch.cat([one, one.diff()], 1).tolist() for one in areas))


def test_a_change_to_the_policy_takes_effect(path, kernel_device):
    policy = auto_augment.RandAugment([auto_augment.AugmentOp("Invert", 1)], 1)
    dataset = VideoFolder(path, 2, step=10, transform=T.OnFrames(policy))
    batches = iter(td.DataLoader(dataset, device=kernel_device))
    assert videos.numbers_shown(255 - next(batches)[0][0].cpu()) == [0, 1]
    policy.num_layers = 2
    assert videos.numbers_shown(next(batches)[0][0].cpu()) == [10, 11]


def test_bad_settings_and_inputs():
    policy = auto_augment.rand_augment_transform("rand-m7", {})
    for other in (v2.RandAugment(), None, lambda image: image):
        with pytest.raises(TypeError, match="takes timm's RandAugment"):
            T.OnFrames(other)
    with pytest.raises(TypeError, match="takes uint8"):
        T.OnFrames(policy)(torch.zeros(2, 3, 8, 8))
    with pytest.raises(TypeError, match="no boxes"):
        T.OnFrames(policy)(torch.zeros(2, 3, 8, 8).byte(), tv_tensors.Mask(torch.zeros(2, 8, 8)))
    for options in (
        {"scales": ()},
        {"scales": (1, 875)},
        {"max_distort": -1},
        {"interpolation": "x"},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            T.MultiScaleCrop(8, **options)


class Own(torch.utils.data.Dataset):
    def __init__(self, path, transform):
        self.path, self.transform = path, transform

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(td.Video(self.path)[index : index + 3])


def test_lazy_frames_stay_lazy_through_a_whole_recipe(path, kernel_device):
    policy = auto_augment.rand_augment_transform("rand-m7-n4-mstd0.5-inc1", dict(BICUBIC))
    erase = T.OnFrames(RandomErasing(0.5, mode="pixel"))
    dataset = Own(path, v2.Compose([T.OnFrames(policy), T.MultiScaleCrop(32), FLOATS, erase]))
    (theirs,) = seeded(torch.utils.data.DataLoader, dataset, 8)
    torch.manual_seed(0)
    (ours,) = loader = td.DataLoader(dataset, 8, device=kernel_device)
    assert ((ours.cpu() - theirs).abs() < 1.01 / 255).float().mean() >= 0.99
    assert loader.stats()["augmented"]["cpu"] == 0  # each frame of an erased clip counts apart


def boxes_drawn(transform, count, height, width):
    image = Image.new("L", (width, height))
    drawn = [T.WithParams(transform)(image)[1].values() for _ in range(count)]
    return {tuple(map(int, one)) for one in drawn}


def test_the_boxes_of_a_multi_scale_crop():
    torch.manual_seed(0)
    # Of 64 pixels the scales leave 64, 56, 48 and 42, and 56 is within two of the result's 55.
    sides = [(64, 64), (55, 55), (48, 48), (42, 42), (64, 55), (55, 48), (48, 42)]
    sides += [pair[::-1] for pair in sides]
    five = [*itertools.product((0, 4), repeat=2), (2, 2)]
    thirteen = [one for one in itertools.product(range(5), repeat=2) if sum(one) % 2 == 0]
    for more, places, count in ((False, five, 500), (True, thirteen, 1300)):
        assert boxes_drawn(T.MultiScaleCrop(55, more_fix_crop=more), count, 64, 90) == {
            ((64 - height) // 4 * down, (90 - width) // 4 * across, height, width)
            for (height, width), (down, across) in itertools.product(sides, places)
        }
    anywhere = T.MultiScaleCrop(20, [0.75], fix_crop=False)
    assert boxes_drawn(anywhere, 200, 8, 9) == {(*corner, 6, 6) for corner in np.ndindex(3, 4)}
    assert boxes_drawn(T.MultiScaleCrop(9, [1]), 20, 8, 8) == {(0, 0, 8, 8)}


def test_the_pixels_of_a_multi_scale_crop(path, device):
    crop = T.WithParams(T.MultiScaleCrop((24, 32)))
    (ours, drawn), _ = load(VideoFolder(path, 2, step=5, transform=crop), device)
    boxes = torch.stack(list(drawn.values()), 1).long().tolist()
    plain = (clip for clip, _ in VideoFolder(path, 2, step=5))
    theirs = [F.resized_crop(clip, *box, (24, 32)) for clip, box in zip(plain, boxes, strict=True)]
    assert_within_one_level(ours.cpu(), theirs)


def by_torchvision(batch):
    return v2.CutMix(num_classes=2)(tv_tensors.Video(batch[0]), batch[1])


def by_timm(batch):
    mix = Mixup(mixup_alpha=0, cutmix_alpha=1, label_smoothing=0, num_classes=2)
    video, label = mix(batch[0].flatten(1, 2), batch[1])
    return video.view(batch[0].shape), label


@pytest.mark.parametrize("mix", [by_torchvision, by_timm])
def test_cutmix_swaps_one_box_through_all_frames(path, mix, device):
    options = {"step": 10**6, "layout": "CTHW", "labels": [0, 1]}
    shift = T.OnGpu(
        lambda clips: clips + 1000 * torch.arange(2.0).to(clips.device).view(2, 1, 1, 1, 1)
    )
    dataset = VideoFolder([path, path], 4, transform=v2.Compose([FLOATS, shift]), **options)
    np.random.seed(0)
    video, label = load(dataset, device, batch_transform=mix)
    swapped = (video[0] > 500).cpu()
    assert (swapped == swapped[0, 0]).all() and 0 < label[0, 1] < 1
    assert swapped.float().mean().item() == pytest.approx(label[0, 1].item())
