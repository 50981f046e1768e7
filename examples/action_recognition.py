"""Per-frame action recognition, on videos of a square that keeps changing direction.

python examples/action_recognition.py [--shuffle-labels]
"""

import argparse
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


def clips(folder, count, seed, shuffle_labels=False, **options):
    folder.mkdir()
    rng = np.random.default_rng(seed)
    rows = [row for number in range(count) for row in write_video(folder / f"{number}.mp4", rng)]
    if shuffle_labels:
        actions = rng.permutation([row[3] for row in rows]).tolist()
        rows = [(*row[:3], action) for row, action in zip(rows, actions, strict=True)]
    labels = td.labels.segments(rows, classes=list(MOVES))
    return td.datasets.VideoFolder(
        folder, clip_len=16, labels=labels, target="frame", layout="CTHW", **options
    )


def network():
    """[B, 3, T, H, W] to [B, classes, T]."""
    layers = []
    for inputs, outputs, frames in ((3, 16, 3), (16, 32, 1), (32, 64, 1)):
        convolution = nn.Conv3d(inputs, outputs, (frames, 5, 5), (1, 2, 2), (frames // 2, 2, 2))
        layers += [convolution, nn.BatchNorm3d(outputs), nn.ReLU()]
    pool = nn.AdaptiveMaxPool3d((None, 1, 1))
    return nn.Sequential(*layers, pool, nn.Flatten(2), nn.Conv1d(64, len(MOVES), 1))


def main(shuffle_labels=False, videos=64, epochs=5):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = network().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    # No flip here: it would turn east into west.
    to_float = v2.ToDtype(torch.float32, scale=True)
    augment = v2.Compose([v2.RandomCrop(SIDE, padding=4), to_float])

    with tempfile.TemporaryDirectory() as scratch:
        sampling = {"sampling": "random", "clips_per_video": 8, "transform": augment}
        train = clips(Path(scratch, "train"), videos, 0, shuffle_labels, **sampling)
        held_out = clips(Path(scratch, "held-out"), videos // 4, 1, transform=to_float)

        for epoch in range(epochs):
            for video, labels in td.DataLoader(train, batch_size=16, shuffle=True):
                loss = nn.functional.cross_entropy(model(video), labels.to(device))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}")

        model.eval()
        with torch.no_grad():
            batches = td.DataLoader(held_out, batch_size=16, move_all=True)
            right = torch.cat([model(video).argmax(1) == labels for video, labels in batches])
    accuracy = right.float().mean().item()
    print(f"held-out frame accuracy {accuracy:.1%}; chance is {1 / len(MOVES):.1%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shuffle-labels", action="store_true")
    main(parser.parse_args().shuffle_labels)
