"""Semantic segmentation, with a dataset class that knows nothing of the loader.

python examples/segmentation.py [DIR --classes N --size 512]

DIR holds images/NAME.jpg and masks/NAME.png. A mask is a grey or palette picture of class ids, with
255 for pixels that have none. Without DIR, the images are generated, and show coloured discs.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali import DataLoader

IGNORED = 255


def write_pairs(root, count=160):
    """A red disc of class 1 and a green one of class 2, on noise of class 0."""
    rng = np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "masks").mkdir()
    for number in range(count):
        image = Image.fromarray(rng.integers(0, 160, (72, 96, 3), np.uint8))
        mask = Image.new("L", image.size)
        for label, colour in ((1, "red"), (2, "lime")):
            left, top, side = rng.integers((0, 0, 20), (64, 40, 36)).tolist()
            ImageDraw.Draw(image).ellipse((left, top, left + side, top + side), colour)
            ImageDraw.Draw(mask).ellipse((left, top, left + side, top + side), label)
        image.save(root / "images" / f"{number}.jpg")
        mask.save(root / "masks" / f"{number}.png")


class Pairs(torch.utils.data.Dataset):
    """The loader records what `__getitem__` does to both files, and the GPU then does it."""

    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        image = Image.open(path).convert("RGB")
        mask = tv_tensors.Mask(Image.open(path.parents[1] / "masks" / f"{path.stem}.png"))
        return self.transform(image, mask)


def loaders(root, size, workers):
    """Every fifth image is held out."""
    paths = sorted((root / "images").glob("*.jpg"))
    if len(paths) < 2:
        raise SystemExit(f"{root / 'images'} needs at least two .jpg files.")
    ending = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    augment = [v2.RandomResizedCrop(size, scale=(0.5, 1)), v2.RandomHorizontalFlip()]
    train = Pairs([one for at, one in enumerate(paths) if at % 5], v2.Compose(augment + ending))
    held_out = Pairs(paths[::5], v2.Compose([v2.Resize((size, size)), *ending]))
    options = {"batch_size": 8, "num_workers": workers}
    return DataLoader(train, shuffle=True, **options), DataLoader(held_out, **options)


def network(classes):
    """[B, 3, H, W] to [B, classes, H, W]."""
    layers = []
    for inputs, dilation in ((3, 1), (16, 2)):
        convolution = nn.Conv2d(inputs, 16, 3, padding=dilation, dilation=dilation)
        layers += [convolution, nn.BatchNorm2d(16), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(16, classes, 1))


@torch.no_grad()
def mean_iou(model, loader, classes, device):
    model.eval()
    counts = torch.zeros(classes * classes, dtype=torch.int64, device=device)
    for images, masks in loader:
        truth = masks.to(device)[:, 0].long()
        pairs = truth * classes + model(images).argmax(1)
        counts += pairs[truth != IGNORED].bincount(minlength=len(counts))
    confusion = counts.view(classes, classes)
    union = confusion.sum(0) + confusion.sum(1) - confusion.diag()
    return (confusion.diag() / union).nanmean().item()


def main(data=None, classes=3, size=48, epochs=4, workers=2):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = network(classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            write_pairs(data := Path(scratch))
        train, held_out = loaders(data, size, workers)
        for epoch in range(epochs):
            model.train()
            for images, masks in train:
                truth = masks.to(device)[:, 0].long()
                loss = nn.functional.cross_entropy(model(images), truth, ignore_index=IGNORED)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            score = mean_iou(model, held_out, classes, device)
            print(f"epoch {epoch}: loss {loss.item():.3f}, held-out mean IoU {score:.1%}")
        print(train.explain())
    return score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", metavar="DIR")
    parser.add_argument("--classes", type=int, default=3, help="the background included")
    parser.add_argument("--size", type=int, default=48, help="of the crops, in pixels")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2, help="about 8 keep a GPU busy")
    args = parser.parse_args()
    if args.data is None:
        torch.set_num_threads(1)  # more only wait for each other on so small a model
    main(**vars(args))
