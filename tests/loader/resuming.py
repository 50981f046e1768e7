"""Datasets for the tests of resuming, and a training run that is killed."""

import json
import os
import random
import signal
import sys

import torch
from torchvision.datasets import ImageFolder

import torchdali as td
from tests.emulation import device_at
from tests.helpers import train_recipe


class Shuffler(torch.utils.data.Sampler):
    def __init__(self, count, shuffle, generator=None):
        self.count, self.shuffle, self.generator = count, shuffle, generator

    def __len__(self):
        return self.count

    def __iter__(self):
        order = list(range(self.count))
        (self.shuffle or self.generator.shuffle)(order)
        return iter(order)


class GoingOn:
    """Gives the next 12 of an endless order in each epoch."""

    def __init__(self, item=int, drawn=0):
        self.item, self.drawn, self.stride = item, drawn, 1

    def __len__(self):
        return 12

    def __iter__(self):
        stride = self.stride
        for _ in range(12):
            self.drawn += stride
            yield self.item(random.Random(int(self.drawn)).randrange(12))

    def state_dict(self):
        return {"drawn": self.drawn, "stride": self.stride}

    def load_state_dict(self, state):
        vars(self).update(state)


def folder_loader(root, device, batch_size=2, **options):
    options = options if "sampler" in options else {"shuffle": True, **options}
    dataset = ImageFolder(root, train_recipe(size=16))
    return td.DataLoader(dataset, batch_size, device=device, **options)


def stored(loader):
    return json.loads(json.dumps(loader.state_dict()))


def on_cpu(batches):
    return [[part.cpu() for part in batch] for batch in batches]


def train(root, place, workers, work, kill_after):
    """Three epochs, with a checkpoint after each step and each epoch."""
    torch.manual_seed(int(workers))  # which a resumed run must not need
    loader = folder_loader(root, device_at(place), num_workers=int(workers), worker_init_fn=int)
    checkpoint, first, events = f"{work}/checkpoint", 0, 0
    if os.path.exists(checkpoint):
        first, events, state = torch.load(checkpoint, weights_only=True)
        loader.load_state_dict(state)

    def save(epoch):
        nonlocal events
        events += 1
        torch.save((epoch, events, loader.state_dict()), checkpoint)
        if events == int(kill_after):
            os.killpg(0, signal.SIGKILL)

    for epoch in range(first, 3):
        for batch in loader:
            torch.rand(1)  # as MixUp would
            torch.save(on_cpu([batch]), f"{work}/{events:03}.batch")
            save(epoch)
        save(epoch + 1)


if __name__ == "__main__":
    train(*sys.argv[1:])
