"""Masks and paired clips. Each is a function of its clip's pixels, so any slip shows."""

import shutil

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchdali as td
from torchdali.datasets import FrameFolder, VideoFolder

FRAMES, HEIGHT, WIDTH = 12, 36, 52
NEAREST = v2.InterpolationMode.NEAREST


def noise(seed):
    """[T, H, W, 3], in blocks of 4 pixels."""
    blocks = np.random.default_rng(seed).integers(0, 256, (FRAMES, HEIGHT // 4, WIDTH // 4, 3))
    return blocks.repeat(4, 1).repeat(4, 2).astype(np.uint8)


def write_video(path, frames, codec="png", pixels="rgb24", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = pixels
        for frame in frames:
            form = "gray" if frame.ndim == 2 else "rgb24"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, form)))
        container.mux(stream.encode())


def write_folder(path, frames, numbers=None, indexed=False):
    path.mkdir(parents=True)
    for number, frame in zip(numbers or range(len(frames)), frames, strict=True):
        image = Image.fromarray(frame)
        if indexed:
            image.putpalette(np.random.default_rng(0).permutation(768).astype(np.uint8).tobytes())
        image.save(path / f"{number}.png")


@pytest.fixture
def root(tmp_path):
    for seed in range(2):
        write_video(tmp_path / f"videos/v{seed}.mov", noise(seed))
    return tmp_path


COLOURS = [(37 * at % 256, 255 - 30 * at, 90 * at % 256) for at in range(8)]
# How the ids are written, and what the reader has to be told.
FORMS = {
    "grey": (write_folder, {}),
    "indexed": (lambda path, ids: write_folder(path, ids, indexed=True), {}),
    "16 bits": (lambda path, ids: write_folder(path, ids.astype(np.uint16)), {}),
    "grey as RGB": (lambda path, ids: write_folder(path, ids[..., None].repeat(3, -1)), {}),
    "colours": (lambda path, ids: write_folder(path, np.uint8(COLOURS)[ids]), {"palette": COLOURS}),
    "ffv1": (lambda path, ids: write_video(path.with_suffix(".mkv"), ids, "ffv1", "gray"), {}),
    "h264": (
        lambda path, ids: write_video(
            path.with_suffix(".mp4"), ids * 32, "h264", "yuv420p", crf="1"
        ),
        {"palette": range(0, 256, 32)},
    ),
}


def masks_in(root, form="grey", **options):
    write, told = FORMS[form]
    for seed in range(2):
        write(root / f"masks/v{seed}", noise(seed)[..., 0] // 32)
    return td.labels.masks(root / "masks", **told, **options)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_ids(root, form):
    dataset = VideoFolder(root / "videos", 5, 2, labels=masks_in(root, form), info=True)
    for video, mask, info in dataset:
        expected = torch.where(info["valid"][:, None, None], video[:, 0].long() // 32, -100)
        assert torch.equal(mask.long(), expected) and isinstance(mask, tv_tensors.Mask)
        assert mask.dtype == (torch.int32 if form == "16 bits" else torch.int16)
        assert torch.equal(info["labelled"], info["valid"])
    assert not info["valid"].all()


GEOMETRY = v2.Compose(
    [
        v2.RandomResizedCrop((30, 40), interpolation=NEAREST),
        v2.RandomHorizontalFlip(),
        v2.RandomCrop(32, padding=3),
    ]
)


@pytest.mark.parametrize("workers", [0, 2])
def test_masks_have_their_clips_frames_and_geometry(root, device, workers):
    options = {"sampling": "random", "clips_per_video": 4, "transform": GEOMETRY, "layout": "THWC"}
    dataset = VideoFolder(root / "videos", 3, 2, labels=masks_in(root), **options)
    loader = td.DataLoader(dataset, 4, num_workers=workers, device=device)
    for batches in (loader, torch.utils.data.DataLoader(dataset, 4)):
        for video, mask in batches:
            assert mask.shape == (4, 3, 32, 32) and mask.device == video.device
            assert torch.equal(mask.long(), video[..., 0].long() // 32)
    assert loader.stats()["augmented"]["cpu" if device == "cpu" else "gpu"] == 8


def test_ignored_ids_padding_and_fills(root, device):
    masks = masks_in(root, classes=list("abcdefg"), ignore=7)
    pad = v2.Pad(1, fill={tv_tensors.Mask: 3, "others": 0})
    dataset = VideoFolder(root / "videos", 14, labels=masks, transform=pad, pad="zeros")
    ((video, mask),) = td.DataLoader(dataset, 2, device=device)
    ids = video[:, :12, 0, 1:-1, 1:-1].long() // 32
    assert torch.equal(mask[:, :12, 1:-1, 1:-1].long(), ids.masked_fill(ids == 7, -100))
    assert (mask[:, :12, 0] == 3).all() and (mask[:, 12:] == -100).all()
    assert dataset.classes == list("abcdefg")
    with pytest.raises(
        td.AnnotationError, match=r"0.png: it has the id 7, which is not among the 7 classes"
    ):
        VideoFolder(root / "videos", labels=td.labels.masks(root / "masks", list("abcdefg")))[0]


def test_masks_for_some_frames(root):
    pixels = noise(0)
    write_folder(root / "frames/v0", pixels, range(1, 13))
    write_folder(root / "masks/v0", pixels[1::5, ..., 0] // 32, [2, 7, 12])
    paths = [root / "videos/v0.mov"]
    by_name = FrameFolder(root / "frames", 12, labels=td.labels.masks(root / "masks"), info=True)
    by_number = VideoFolder(paths, 12, labels=td.labels.masks(root / "masks", first=1), info=True)
    for video, mask, info in (by_name[0], by_number[0]):
        assert info["labelled"].nonzero()[:, 0].tolist() == [1, 6, 11]
        assert torch.equal(mask[1::5].long(), video[1::5, 0].long() // 32)
        assert (mask[~info["labelled"]] == -100).all()
    assert (FrameFolder(root / "frames", 1, labels=td.labels.masks(root / "masks"))[0][1] < 0).all()
    for first in (None, 0, 3):
        with pytest.raises(
            td.AnnotationError, match=r"3 masks, 2 to 12, .* 12 frames(.|\n)*`first`"
        ):
            VideoFolder(paths, labels=td.labels.masks(root / "masks", first=first))


def test_names_that_disagree_are_not_taken_in_order(root):
    write_folder(root / "frames/v0", noise(0))
    write_folder(root / "masks/v0", noise(0)[..., 0] // 32, range(1, 13))
    for first in (None, 0):
        with pytest.raises(td.AnnotationError, match="cannot be placed"):
            FrameFolder(root / "frames", labels=td.labels.masks(root / "masks", first=first))
    video, mask = FrameFolder(root / "frames", 12, labels=td.labels.masks(root / "masks", first=1))[
        0
    ]
    assert torch.equal(mask.long(), video[:, 0].long() // 32)


@pytest.mark.filterwarnings("ignore:torchdali has no kernel")
def test_the_users_own_changes_to_a_mask(root, device):
    dataset = VideoFolder(
        root / "videos",
        16,
        labels=masks_in(root),
        transform=lambda video, mask: (video.flip(0), mask.flip(0)),
        target_transform=lambda mask: mask.long(),
    )
    ((video, mask),) = td.DataLoader(dataset, 2, device=device)
    assert torch.equal(mask[:, 4:], video[:, 4:, 0].long() // 32) and (mask[:, :4] == -100).all()


@pytest.mark.parametrize(
    "write, cause",
    [
        (
            lambda at, ids: write_video(at.with_suffix(".mkv"), ids, "ffv1", "gray16le"),
            "over 8 bits",
        ),
        (lambda at, ids: write_video(at.with_suffix(".avi"), ids, "mjpeg", "yuvj420p"), "JPEG"),
        (lambda at, ids: write_folder(at, np.stack([0 * ids, ids], -1)), "in its alpha"),
    ],
)
def test_what_would_lose_its_ids_is_refused(root, write, cause):
    write(root / "masks/v0", noise(0)[..., 0] // 32)
    with pytest.raises(td.AnnotationError, match=cause):
        VideoFolder([root / "videos/v0.mov"], labels=td.labels.masks(root / "masks"))[0]
    with pytest.raises(ValueError, match="a position in it"):
        td.labels.masks(root / "masks", palette=[0, 128], ignore=128)


@pytest.mark.parametrize("form, cause", [("colours", "has colours"), ("h264", "limited range")])
def test_what_holds_no_ids_needs_a_palette(root, form, cause):
    masks_in(root, form)
    with pytest.raises(td.AnnotationError, match=f"{cause}(.|\n)*`palette`"):
        VideoFolder(root / "videos", labels=td.labels.masks(root / "masks"))[0]


@pytest.mark.parametrize("fault", ["cut", "size"])
def test_a_bad_mask_is_a_bad_sample(root, device, fault):
    dataset = VideoFolder(root / "videos", 12, labels=masks_in(root))
    if fault == "cut":
        (root / "masks/v1/4.png").write_bytes((root / "masks/v1/4.png").read_bytes()[:60])
    else:
        Image.new("L", (8, 6)).save(root / "masks/v1/4.png")
    with pytest.raises(td.DecodeError, match=r"4.png \(sample 1\)"):
        dataset[1]
    ((video, mask),) = td.DataLoader(dataset, 2, device=device, on_error="skip")
    assert len(video) == 1 and torch.equal(mask.long(), video[:, :, 0].long() // 32)


def pairs_in(root, scale, write=write_video, suffix=".mov"):
    for seed in range(2):
        write(root / f"large/v{seed}{suffix}", noise(seed).repeat(scale, 1).repeat(scale, 2))
    return td.labels.paired(root / "large")


def rotations(*angles):
    return v2.RandomChoice([v2.RandomRotation((one, one), expand=True) for one in angles])


EXACT = {
    "patches": [
        v2.RandomCrop(16),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        rotations(0, 90),
    ],
    "padded": [v2.RandomCrop(40, padding=1, pad_if_needed=True, fill=9), v2.Pad(2, 0, "edge")],
    "odd centre": [v2.CenterCrop((41, 21)), v2.ToDtype(torch.float32, scale=True)],
    "zoomed": [
        v2.RandomZoomOut(side_range=(1, 2)),
        v2.RandomApply([v2.RandomInvert(1)]),
        v2.CenterCrop(31),
    ],
    "shifted": [
        v2.RandomAffine(0, (0.3, 0.3)),
        v2.RandomErasing(1),
        v2.UniformTemporalSubsample(2),
    ],
    "halved": [v2.Resize((18, 26), NEAREST), v2.RandomSolarize(100), v2.RandomChannelPermutation()],
}


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("recipe", EXACT)
def test_paired_clips_stay_aligned(root, device, recipe, scale):
    options = {"sampling": "random", "clips_per_video": 3, "transform": v2.Compose(EXACT[recipe])}
    dataset = VideoFolder(root / "videos", 3, 2, labels=pairs_in(root, scale), **options)
    loader = td.DataLoader(dataset, 3, device=device, num_workers=scale - 1)
    for batches in (loader, torch.utils.data.DataLoader(dataset, 3)):
        for small, large in batches:
            assert torch.equal(
                small.repeat_interleave(scale, -1).repeat_interleave(scale, -2), large
            )
            assert small.float().std() > 0
    assert loader.stats()["augmented"]["cpu" if device == "cpu" else "gpu"] == 12


def test_a_resized_crop_is_torchvisions_on_both(root, device):
    """The larger clip is the input here, and sizes still count in the smaller one's pixels."""
    pairs_in(root, 2, write_folder, "")
    transform = td.transforms.WithParams(v2.RandomResizedCrop((20, 24)))
    labels = td.labels.paired(root / "videos")
    dataset = FrameFolder(root / "large", 12, labels=labels, transform=transform, layout="CTHW")
    for batches in (
        td.DataLoader(dataset, 2, device=device),
        torch.utils.data.DataLoader(dataset, 2),
    ):
        (((large, drawn), small),) = batches
        for seed in range(2):
            box = np.array([int(one[seed]) for one in drawn.values()])
            pixels = torch.from_numpy(noise(seed)).permute(0, 3, 1, 2)
            for ours, scale in ((small, 1), (large, 2)):
                whole = pixels.repeat_interleave(scale, -1).repeat_interleave(scale, -2)
                size = [20 * scale, 24 * scale]
                expected = v2.functional.resized_crop(whole, *(box * scale).tolist(), size)
                assert (ours[seed].cpu().transpose(0, 1).int() - expected).abs().max() <= 1


@pytest.mark.parametrize(
    "transform, scale, cause",
    [
        (v2.Lambda(lambda x: x), 1, "Lambda would draw anew"),
        (td.transforms.OnGpu(v2.RandomHorizontalFlip()), 1, "OnGpu.* would draw anew"),
        (v2.RandomApply([td.transforms.Rotate(9)]), 1, "Rotate would draw anew"),
        (v2.RandomPerspective(), 2, "RandomPerspective cannot keep"),
        (v2.RandomApply([v2.TrivialAugmentWide()]), 2, "TrivialAugmentWide cannot keep"),
        (v2.RandomRotation(10, expand=True), 2, "RandomRotation cannot keep"),
    ],
)
def test_what_would_not_stay_aligned_is_refused(root, device, transform, scale, cause):
    dataset = VideoFolder(root / "videos", 2, labels=pairs_in(root, scale), transform=transform)
    for samples in (dataset, td.DataLoader(dataset, device=device)):
        with pytest.raises(ValueError, match=cause):
            next(iter(samples))


def test_pairs_that_do_not_fit(root):
    write_video(root / "a/v0.mov", noise(0)[:11])
    write_video(root / "b/v0.mov", noise(0).repeat(2, 2))
    paths = [root / "videos/v0.mov"]
    with pytest.raises(td.AnnotationError, match=r"it has 11 frames, and .* has 12"):
        VideoFolder(paths, labels=td.labels.paired(root / "a"))
    with pytest.raises(td.DecodeError, match=r"it is 104x36, and .* is 52x36"):
        VideoFolder(paths, labels=td.labels.paired({"v0": root / "b/v0.mov"}))[0]


def test_a_pair_takes_no_target_transform(root):
    with pytest.raises(ValueError, match="batch_transform"):
        VideoFolder(root / "videos", labels=pairs_in(root, 1), target_transform=torch.neg)[0]


def test_a_bad_or_missing_companion(root):
    pairs_in(root, 1)
    (root / "large/v1.mov").write_bytes(b"no video")
    shutil.copy(root / "videos/v0.mov", root / "videos/v2.mov")
    with pytest.warns(UserWarning) as caught:
        kept = VideoFolder(root / "videos", labels=td.labels.paired(root / "large"))
        skipped = VideoFolder(
            root / "videos", labels=td.labels.paired(root / "large"), on_error="skip"
        )
    assert "have no labels" in str(caught[0].message) and "cannot be read" in str(caught[1].message)
    assert (len(kept), len(skipped)) == (2, 1)
    with pytest.raises(td.DecodeError, match=r"large/v1.mov \(sample 1\)"):
        kept[1]
