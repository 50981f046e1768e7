"""Training rates, fed by each loader and from data that is on the GPU already."""

import itertools

import torch
import torchvision
from torchvision.datasets import ImageFolder

from benchmarks import dali
from benchmarks.images.loaders import ours
from benchmarks.measure import timed, use_more_queues
from benchmarks.workload import BATCH, recipe

# The best setting for loading alone need not be the best beside a model.
DALI_SETTINGS = [(4, 1.0), (12, 0.75)]
_STEPS = {"resnet18": 70, "resnet50": 30}


def _trainer(name):
    torch.backends.cudnn.benchmark = True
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


def _runs(train, batches, model, runs):
    train(batches, 8)
    return [timed(lambda: train(batches, _STEPS[model])) for _ in range(runs)]


def _launches_only(batches):
    """Steps of two images, which leave the GPU idle and so show what the host alone allows."""
    return ((images[:2], labels[:2]) for images, labels in batches)


def _host_runs(train, batches, runs):
    own = _runs(train, _launches_only(batches), "resnet18", runs)
    return [run | {"rate": run["rate"] * BATCH / 2} for run in own]


def with_ours(workload, decoder, models=tuple(_STEPS), more_queues=False):
    """The feeds alternate, so that a drift of the GPU's clock touches both alike."""
    if more_queues:
        use_more_queues()
    case = f"{decoder}, 32 queues" if more_queues else decoder
    dataset = ImageFolder(workload.root, recipe())
    loader = ours(dataset, memory_format=torch.channels_last, decoder=decoder)
    images, labels = next(iter(loader))
    feeds = {case: loader, f"on the GPU, for {case}": itertools.repeat((images, labels.cuda()))}
    results = {}
    for model in models:
        train = _trainer(model)
        for name, feed in list(feeds.items()) * workload.runs:
            results.setdefault(f"{model}, {name}", []).extend(_runs(train, iter(feed), model, 1))
            if model == "resnet18" and decoder == "auto":
                results.setdefault(f"host alone, {name}", []).extend(_host_runs(train, feed, 1))
    return results


def with_dali(workload, setting):
    batches = dali.batches(workload.root, *setting, channels_last=True)
    first = next(batches)  # so that DALI starts on an idle GPU, as our loader does
    train, batches = _trainer("resnet18"), itertools.chain([first], batches)
    return {
        f"resnet18, DALI {setting}": _runs(train, batches, "resnet18", workload.runs),
        f"host alone, DALI {setting}": _host_runs(train, batches, workload.runs),
    }
