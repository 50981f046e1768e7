"""Training rates, fed by each loader and from data that is on the GPU already."""

import importlib.util
import itertools

import torch
import torchvision
from torchvision.datasets import ImageFolder

from benchmarks import dali
from benchmarks.loaders import ours
from benchmarks.measure import timed
from benchmarks.workload import BATCH, recipe

# The best setting for loading alone need not be the best beside a model.
_DALI_SETTINGS = [(4, 1.0), (12, 0.75)]


def _trainer(name):
    model = torchvision.models.get_model(name).cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def train(batches, steps):
        seen = 0
        for images, labels in itertools.islice(batches, steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(
                    model(images), labels.cuda(non_blocking=True)
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen += len(images)
        return seen

    return train


def training(workload):
    torch.backends.cudnn.benchmark = True
    loader = ours(ImageFolder(workload.root, recipe()), memory_format=torch.channels_last)
    images, labels = next(iter(loader))
    assert len(images) == BATCH
    feeds = {
        "on the GPU": lambda: itertools.repeat((images, labels.cuda())),
        "torchdali": lambda: iter(loader),
    }
    if importlib.util.find_spec("nvidia.dali"):
        for setting in _DALI_SETTINGS:
            feeds[f"DALI {setting}"] = lambda s=setting: dali.batches(workload.root, *s, True)

    results = {}
    for model, steps in (("resnet18", 80), ("resnet50", 40)):
        train = _trainer(model)
        for name, feed in feeds.items():
            results[f"{model}, {name}"] = _runs(train, feed(), steps, workload.runs)
    return results


def _runs(train, batches, steps, runs):
    train(batches, 8)
    return [timed(lambda: train(batches, steps)) for _ in range(runs)]
