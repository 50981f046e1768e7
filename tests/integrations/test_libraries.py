"""Other libraries' datasets and trainers gain under `patch`, with no edit."""

import importlib
import json
import tarfile
import warnings

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import torchdali as td
from tests.helpers import small, train_recipe, unzip
from tests.integrations import styles
from tests.integrations.common import (
    assert_equal,
    assert_unedited_gains,
    kernels_ran,
    paths_in,
    seed_all,
)


def library(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return importlib.import_module(name)


def assert_gains(dataset, device, images=12, **options):
    return assert_unedited_gains(lambda: data.DataLoader(dataset, 4, **options), device, images)


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source.read_bytes())


@pytest.fixture
def files(folder):
    return sorted(folder.glob("*/*"))


def test_voc(files, tmp_path, kernel_device):
    root = tmp_path / "VOCdevkit" / "VOC2012"
    for file in files:
        copy(file, root / "JPEGImages" / file.name)
        styles.write_mask(root / "SegmentationClass" / f"{file.stem}.png", file)
    (root / "ImageSets" / "Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("\n".join(one.stem for one in files))
    dataset = datasets.VOCSegmentation(tmp_path, transforms=styles.joint_transform)
    assert_gains(dataset, kernel_device, collate_fn=styles.pad_pairs)

    steps = v2.RandomResizedCrop(16), v2.RandomHorizontalFlip(), v2.ToImage()
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    dataset.transforms = v2.Compose([*steps, v2.ToDtype(types, scale=True), v2.ToPureTensor()])
    assert_gains(datasets.wrap_dataset_for_transforms_v2(dataset), kernel_device, num_workers=1)


def test_coco(files, folder, tmp_path, kernel_device):
    images = [{"id": at, "file_name": str(file)} for at, file in enumerate(files)]
    box = {"bbox": [4, 5, 20, 18], "category_id": 1}
    annotations = [{"id": at, "image_id": at, **box} for at in range(12)]
    (path := tmp_path / "boxes.json").write_text(
        json.dumps({"images": images, "annotations": annotations})
    )
    assert_gains(datasets.CocoDetection(folder, path, small()), kernel_device, collate_fn=unzip)

    steps = v2.ToImage(), v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.RandomHorizontalFlip()
    transforms = v2.Compose([*steps, v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float, True)])
    dataset = datasets.CocoDetection(folder, path, transforms=transforms)
    assert_gains(datasets.wrap_dataset_for_transforms_v2(dataset), kernel_device, collate_fn=unzip)


def test_celeba(files, tmp_path, kernel_device, monkeypatch):
    root = tmp_path / "celeba"
    for file in files:
        copy(file, root / "img_align_celeba" / file.name)
    for name, header in {
        **dict.fromkeys(("list_eval_partition", "identity_CelebA"), ""),
        **{f"list_{one}_celeba": "12\nsmiling\n" for one in ("bbox", "landmarks_align", "attr")},
    }.items():
        (root / f"{name}.txt").write_text(header + "".join(f"{one.name} 1\n" for one in files))
    monkeypatch.setattr(datasets.celeba, "check_integrity", lambda *_: True)
    assert_gains(datasets.CelebA(tmp_path, "all", transform=train_recipe(size=8)), kernel_device)


def test_cityscapes(files, tmp_path, kernel_device):
    for file in files:
        (image := tmp_path / f"leftImg8bit/train/town/{file.stem}_leftImg8bit.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        datasets.folder.pil_loader(file).save(image)
        styles.write_mask(tmp_path / f"gtFine/train/town/{file.stem}_gtFine_labelIds.png", file)
    options = {"target_type": "semantic", "transforms": styles.joint_transform}
    dataset = datasets.Cityscapes(tmp_path, **options)
    assert_gains(dataset, kernel_device, collate_fn=styles.pad_pairs)


@pytest.mark.filterwarnings(
    "ignore:unclosed file", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("workers", [0, 1])
def test_the_webdataset_library(files, tmp_path, kernel_device, workers):
    wds = library("webdataset")
    with tarfile.open(shard := tmp_path / "shard.tar", "w") as archive:
        for file in files:
            archive.add(file, file.name)

    def loader():
        samples = wds.WebDataset(str(shard), shardshuffle=False).decode("pil")
        samples = samples.map_dict(jpg=styles.clip_transform()).to_tuple("jpg", "__key__")
        return data.DataLoader(samples.batched(4), batch_size=None, num_workers=workers)

    assert_unedited_gains(loader, kernel_device, 12)


def photo_table(folder):
    hugging_face, transform = library("datasets"), train_recipe(size=8)
    cells = [{"bytes": one.read_bytes(), "path": None} for one in sorted(folder.glob("*/*"))[:6]]
    cells += [{"bytes": None, "path": path} for path in paths_in(folder)[6:]]
    table = hugging_face.Dataset.from_dict({"image": cells, "labels": [0, 1, 2] * 4})

    def augment(rows):
        pixels = [transform(image.convert("RGB")) for image in rows["image"]]
        return {"pixel_values": pixels, "labels": rows["labels"]}

    return table.cast_column("image", hugging_face.Image()), augment


def test_hugging_faces_image_feature(folder, emulated):
    table, augment = photo_table(folder)
    assert_gains(table.with_transform(augment), emulated, shuffle=True, num_workers=1)
    stream = table.to_iterable_dataset().map(augment, batched=True, remove_columns="image")
    assert_gains(stream, emulated)


TIMM = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "random", "re_prob": 0.5}


@pytest.mark.parametrize(
    ("of_timm", "options"),
    [
        (True, {"is_training": True, **TIMM}),
        (True, {"is_training": True, "use_prefetcher": False, "re_mode": "pixel", **TIMM}),
        (True, {"is_training": True, "use_multi_epochs_loader": True}),
        (True, {}),
        (False, {}),
    ],
)
def test_timms_loader(folder, kernel_device, request, of_timm, options):
    timm = library("timm.data")
    device = torch.device("cuda" if request.node.get_closest_marker("gpu") else "cpu")

    def loader():
        dataset = timm.create_dataset("", str(folder)) if of_timm else datasets.ImageFolder(folder)
        return timm.create_loader(dataset, (3, 16, 16), 4, device=device, **options)

    assert_unedited_gains(loader, kernel_device, 12)
    if device.type == "cuda":  # the prefetcher would hide a copy to the CPU
        with td.patch():
            made = loader()
        assert next(iter(getattr(made, "loader", made)))[0].is_cuda


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.slow
def test_timms_mixup_in_its_collate_fn(folder, kernel_device, mode):
    timm = library("timm.data")

    def loader():
        mixup = timm.FastCollateMixup(0.8, 1.0, mode=mode, num_classes=3)
        options = {"collate_fn": mixup, "device": torch.device("cpu")}
        dataset = timm.create_dataset("", str(folder))
        return timm.create_loader(dataset, (3, 16, 16), 4, True, **options).loader

    assert_unedited_gains(loader, kernel_device, 12)


@pytest.fixture
def _fresh_accelerate():
    yield
    state = library("accelerate.state")
    state.AcceleratorState._reset_state(reset_partial_state=True)
    state.GradientState._reset_state()


@pytest.mark.usefixtures("_fresh_accelerate")
def test_accelerate_needs_no_wrap(folder, kernel_device):
    accelerator = library("accelerate").Accelerator()
    dataset, _ = styles.re_identification(folder)
    assert_unedited_gains(
        lambda: accelerator.prepare(data.DataLoader(dataset, 4, True)), kernel_device, 12
    )
    dataset = datasets.ImageFolder(folder, small())
    dataset.samples[0] = "absent.jpg", 0
    with td.patch():
        ours = td.DataLoader(dataset, 4, device=kernel_device, on_error="skip")
        prepared = accelerator.prepare(ours)
        assert not hasattr(prepared.base_dataloader, "state_dict")
        for loader in (prepared, td.wrap(prepared)):
            assert [len(labels) for _, labels in loader] == [3, 4, 4] and kernels_ran(loader, 11)
        assert len(list(accelerator.skip_first_batches(prepared, 1))) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("_fresh_accelerate")
@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
def test_the_trainer_of_transformers(folder, tmp_path, kernel_device):
    transformers, transform = library("transformers"), train_recipe(size=8)

    def load(path, index):
        return {"pixel_values": transform(Image.open(path)), "labels": index % 3}

    def collate(samples):
        pixels = torch.stack([sample["pixel_values"] for sample in samples])
        return {"pixel_values": pixels, "labels": torch.tensor([one["labels"] for one in samples])}

    def train(collator, workers):
        seed_all()
        sizes = {"hidden_size": 4, "intermediate_size": 4, "image_size": 8, "patch_size": 4}
        counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_labels": 3}
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, **counts))
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=4,
            num_train_epochs=2,
            dataloader_num_workers=workers,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
        )
        trainer = transformers.Trainer(model, arguments, collator, styles.Listed(folder, load))
        trainer.train()
        return dict(model.state_dict()), trainer.callback_handler.train_dataloader

    for settings in ((collate, 1), (None, 0)):
        expected, _ = train(*settings)
        with td.patch(device=kernel_device):
            weights, loader = train(*settings)
        assert_equal(weights, expected)
        assert kernels_ran(loader, 24)


@pytest.mark.filterwarnings("ignore")  # Lightning's advice depends on the hardware
@pytest.mark.slow
def test_lightning(folder, kernel_device):
    lit, (dataset, collate) = library("tests.integrations.lit"), styles.dreambooth(folder)
    made = []

    def make():
        made.append(data.DataLoader(dataset, 4, True, num_workers=1, collate_fn=collate))
        return made[-1]

    expected = lit.fit(make, None, max_epochs=2).seen
    with td.patch(device=kernel_device):
        assert_equal(lit.fit(make, None, max_epochs=2).seen, expected)
    assert kernels_ran(made[-1], 48)
