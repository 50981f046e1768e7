"""Self-supervised training on two large and four small crops of each image, which is decoded once.

python examples/multi_crop.py [DIR --size 224]

DIR holds folders of images, whose names play no part. Without DIR, the images are generated, and
each has stripes of its own width and direction.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import datasets
from torchvision.transforms import v2

import torchdali as td


def write_pictures(folder, count=128):
    rng = np.random.default_rng(0)
    folder.mkdir()
    y, x = np.mgrid[:96, :96]
    for number in range(count):
        angle, period = rng.uniform(0, np.pi), rng.uniform(12, 48)
        wave = np.sin((x * np.cos(angle) + y * np.sin(angle)) * 2 * np.pi / period)
        pixels = 128 + wave[..., None] * rng.uniform(-100, 100, 3) + rng.uniform(-25, 25, 3)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg")


def view(size, scale):
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale=scale),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            v2.RandomGrayscale(0.2),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )


def make_loader(root, size, workers):
    """Each batch is a list of six tensors, and the labels."""
    large, small = view(size, (0.4, 1)), view(size // 2, (0.1, 0.4))
    dataset = datasets.ImageFolder(root, td.transforms.MultiView([large] * 2 + [small] * 4))
    batch_size = min(32, len(dataset))
    return td.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, num_workers=workers)


def network():
    """[B, 3, H, W] of any size to [B, 32]."""
    layers = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 32))


def contrast(embeddings, temperature=0.1):
    """Each view has to pick its own image among the large views. Gives the loss and the hits."""
    embeddings = [nn.functional.normalize(one) for one in embeddings]
    pairs = [(one, large) for large in embeddings[:2] for one in embeddings if one is not large]
    scores = torch.cat([one @ large.T for one, large in pairs]) / temperature
    own = torch.arange(scores.shape[1], device=scores.device).repeat(len(pairs))
    return nn.functional.cross_entropy(scores, own), scores.argmax(1) == own


def main(data=None, size=32, epochs=8, workers=0):
    torch.manual_seed(0)
    model = network().to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            data = Path(scratch)
            write_pictures(data / "stripes")
        loader, shares = make_loader(data, size, workers), []
        for epoch in range(epochs):
            hits = []
            for views, _ in loader:
                loss, found = contrast([model(one) for one in views])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                hits.append(found)
            shares.append(torch.cat(hits).float().mean().item())
            print(f"epoch {epoch}: {shares[-1]:.1%} of the views find their image")
        print(f"chance is {1 / loader.batch_size:.1%}")
    return shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", metavar="DIR")
    parser.add_argument("--size", type=int, default=32, help="of the large crops")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--workers", type=int, default=0, help="of use only without a GPU")
    args = parser.parse_args()
    if args.data is None:
        torch.set_num_threads(1)  # more only wait for each other on so small a model
    main(**vars(args))
