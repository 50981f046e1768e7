"""ImageNet training with DistributedDataParallel. Run it again to resume.

torchrun --nproc-per-node 8 examples/imagenet.py DIR

DIR holds train/ and val/, with a folder for each class. With torch's own DataLoader in the last
import, the script runs unchanged, and resumes at an epoch's start only. Without torchrun it runs
in one process, and without DIR it trains a small model on generated pictures.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler
from torchvision import datasets, models
from torchvision import transforms as T

from torchdali import DataLoader


def write_pictures(root):
    """Noise, with more of the colour that is the picture's class."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 64), ("val", 16)):
        for channel, name in enumerate(("red", "green", "blue")):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 192, (48, 64, 3), np.uint8)
                pixels[..., channel] += 64
                Image.fromarray(pixels).save(root / split / name / f"{number}.jpg")


def arguments(scratch):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", metavar="DIR")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=128, help="for each rank")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=500, help="steps")
    parser.add_argument("--backend", default="nccl" if torch.cuda.is_available() else "gloo")
    if parser.parse_args().data is None:
        torch.set_num_threads(1)  # more only wait for each other on so small a model
        write_pictures(scratch)
        parser.set_defaults(data=scratch, checkpoint=scratch / "checkpoint.pt", workers=0)
        parser.set_defaults(model="resnet18", size=32, epochs=3, batch_size=16)
    return parser.parse_args()


def loaders(args):
    ending = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    augment = T.Compose([T.RandomResizedCrop(args.size), T.RandomHorizontalFlip(), *ending])
    centre = T.Compose([T.Resize(args.size * 8 // 7), T.CenterCrop(args.size), *ending])
    train = datasets.ImageFolder(args.data / "train", augment)
    val = datasets.ImageFolder(args.data / "val", centre)
    options = {"num_workers": args.workers, "pin_memory": torch.cuda.is_available()}
    each_once = range(dist.get_rank(), len(val), dist.get_world_size())
    return (
        DataLoader(
            train, args.batch_size, sampler=DistributedSampler(train), drop_last=True, **options
        ),
        DataLoader(val, args.batch_size, sampler=each_once, **options),
    )


def save(path, epoch, step, parts, loader):
    """Each rank has a loader state of its own."""
    states = [None] * dist.get_world_size()
    dist.all_gather_object(states, loader.state_dict() if hasattr(loader, "state_dict") else None)
    if dist.get_rank() == 0:
        checkpoint = {name: part.state_dict() for name, part in parts.items()}
        draft = path.with_suffix(".draft")
        torch.save({**checkpoint, "epoch": epoch, "step": step, "loaders": states}, draft)
        os.replace(draft, path)


def load(path, parts, loader):
    """The epoch and the step at which training goes on."""
    if not path.exists():
        return 0, 0
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(checkpoint[name])
    states = checkpoint["loaders"]  # those from an epoch's end fit any number of ranks
    if (state := states[dist.get_rank() % len(states)]) is not None:
        loader.load_state_dict(state)
    return checkpoint["epoch"], checkpoint["step"]


@torch.no_grad()
def accuracy(network, loader, device):
    """On the bare network, since ranks may differ by a step."""
    network.eval()
    right = torch.zeros((), device=device)
    for images, labels in loader:
        scores = network(images.to(device, non_blocking=True))
        right += (scores.argmax(1) == labels.to(device, non_blocking=True)).sum()
    dist.all_reduce(right)
    return right.item() / len(loader.dataset)


def main(args):
    device = torch.device("cpu")
    if torch.cuda.is_available():
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group(args.backend, **alone)
    torch.manual_seed(0)
    train, val = loaders(args)
    network = models.get_model(args.model, num_classes=len(train.dataset.classes)).to(device)
    model = DistributedDataParallel(network)
    rate = 0.1 * args.batch_size * dist.get_world_size() / 256
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
    parts = {"network": network, "optimizer": optimizer, "schedule": schedule}
    first, step = load(args.checkpoint, parts, train)

    for epoch in range(first, args.epochs):
        train.sampler.set_epoch(epoch)
        model.train()
        for images, labels in train:
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                scores = model(images.to(device, non_blocking=True))
            labels = labels.to(device, non_blocking=True)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores.float(), labels).backward()
            optimizer.step()
            step += 1
            if step % args.save_every == 0 and hasattr(train, "state_dict"):
                save(args.checkpoint, epoch, step, parts, train)
        schedule.step()
        top1 = accuracy(network, val, device)
        save(args.checkpoint, epoch + 1, step, parts, train)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}, step {step}: top-1 {top1:.1%}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments(Path(scratch)))
