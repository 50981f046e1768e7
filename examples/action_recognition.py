"""Action segmentation, from an annotation tool's export to a picture of the predictions.

python examples/action_recognition.py [DIR]

DIR holds videos in train/ and held-out/, and their events as BORIS exports them, in train.csv and
held-out.csv. Frames without an event are "other". For ELAN, CVAT or Label Studio, change the first
line of `clips`. Without DIR, it generates videos of a square that keeps changing direction.
"""

import argparse
import csv
import itertools
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn
from torchvision.transforms import v2

import torchdali as td

SIDE, RATE, FRAMES = 64, 25, 96
MOVES = {"n": (-3, 0), "e": (0, 3), "s": (3, 0), "w": (0, -3)}
MOVES |= {"ne": (-3, 3), "se": (3, 3), "sw": (3, -3), "nw": (-3, -3)}


def write_video(path, rng):
    """Returns its rows of (video, start, end, action), in seconds."""
    background = rng.integers(0, 90, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    square = np.zeros_like(background)
    square[:16, :16] = rng.integers(160, 256, 3)
    borders = [0, *np.sort(rng.choice(range(8, FRAMES, 8), 4, replace=False)), FRAMES]
    rows = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"g": "24", "threads": "1"})
        stream.codec_context.width = stream.codec_context.height = SIDE
        for start, end in itertools.pairwise(borders):
            action = str(rng.choice(list(MOVES)))
            rows.append((path.name, start / RATE, end / RATE, action))
            for _ in range(start, end):
                square = np.roll(square, MOVES[action], (0, 1))
                frame = av.VideoFrame.from_ndarray(np.maximum(background, square), "rgb24")
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return rows


def write_split(folder, count, seed, shuffle_labels=False):
    """Writes the videos, and beside their folder an export of aggregated events."""
    folder.mkdir()
    rng = np.random.default_rng(seed)
    rows = [row for number in range(count) for row in write_video(folder / f"{number}.mp4", rng)]
    if shuffle_labels:
        actions = rng.permutation([row[3] for row in rows]).tolist()
        rows = [(*row[:3], action) for row, action in zip(rows, actions, strict=True)]
    with folder.with_suffix(".csv").open("w", newline="") as file:
        export = csv.writer(file)
        export.writerow(["Observation id", "Media file name", "Start (s)", "Stop (s)", "Behavior"])
        export.writerows((Path(row[0]).stem, *row) for row in rows)


def clips(folder, classes, background, augment=(), **sampling):
    """A dataset of clips with a class for each frame, and the table of its labels."""
    labels = td.labels.boris(folder.with_suffix(".csv"), classes=classes, background=background)
    steps = [v2.Resize((SIDE, SIDE)), *augment, v2.ToDtype(torch.float32, scale=True)]
    options = {"labels": labels, "target": "frame", "layout": "CTHW", **sampling}
    return td.datasets.VideoFolder(folder, 16, transform=v2.Compose(steps), **options), labels


def network(classes):
    """[B, 3, T, H, W] to [B, classes, T]."""
    layers = []
    for inputs, outputs, frames in ((3, 16, 3), (16, 32, 1), (32, 64, 1)):
        convolution = nn.Conv3d(inputs, outputs, (frames, 5, 5), (1, 2, 2), (frames // 2, 2, 2))
        layers += [convolution, nn.BatchNorm3d(outputs), nn.ReLU()]
    pool = nn.AdaptiveMaxPool3d((None, 1, 1))
    return nn.Sequential(*layers, pool, nn.Flatten(2), nn.Conv1d(64, classes, 1))


def fit(dataset, epochs, device):
    model = network(len(dataset.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for epoch in range(epochs):
        for video, labels in td.DataLoader(dataset, batch_size=16, shuffle=True):
            loss = nn.functional.cross_entropy(model(video), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    return model.eval()


@torch.no_grad()
def predict(model, dataset, background):
    """A table of the predicted segments, and the share of labelled frames that are right."""
    results, right = [], []
    for video, labels, info in td.DataLoader(dataset, batch_size=16):
        scores = model(video).cpu()
        results.append((scores, info))
        right.append((scores.argmax(1) == labels)[info["labelled"]])
    by_video = td.datasets.stitch_scores(dataset, results, time_dim=2)
    predicted = td.labels.to_segments(
        {path: scores.argmax(1) for path, scores in zip(dataset.paths, by_video, strict=True)},
        [dataset.timestamps(number) for number in range(len(dataset.paths))],
        classes=dataset.classes,
        background=background,
    )
    return predicted, torch.cat(right).float().mean().item()


def main(data=None, picture=None, shuffle_labels=False, videos=64, epochs=5):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    classes, background = None, "other"
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            data, classes, background = Path(scratch), list(MOVES), None
            write_split(data / "train", videos, 0, shuffle_labels)
            write_split(data / "held-out", videos // 4, 1)

        augment = [v2.RandomCrop(SIDE, padding=4)]  # A flip would turn east into west.
        sampling = {"sampling": "random", "clips_per_video": 8}
        train, _ = clips(data / "train", classes, background, augment, **sampling)
        held_out, truth = clips(data / "held-out", train.classes, background, info=True)
        predicted, accuracy = predict(fit(train, epochs, device), held_out, background)
        print(f"held-out frame accuracy {accuracy:.1%}; chance is {1 / len(train.classes):.1%}")
        if picture:
            td.draw_labels(data / "held-out", truth, predicted, count=3).save(picture)
            print(f"{picture} shows the predictions under the labels")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", metavar="DIR")
    parser.add_argument("--picture", type=Path, default=Path("predictions.png"))
    parser.add_argument("--epochs", type=int, default=5)
    videos = 64 if torch.cuda.is_available() else 16
    parser.add_argument("--videos", type=int, default=videos, help="how many to generate")
    parser.add_argument("--shuffle-labels", action="store_true", help="of the generated videos")
    args = parser.parse_args()
    if args.data is None:
        torch.set_num_threads(1)  # more only wait for each other on so small a model
    main(**vars(args))
