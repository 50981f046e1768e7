"""One of two ranks under Accelerate. It saves what it has seen, for the test to judge."""

import contextlib
import functools
import sys
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration

import torchdali as td
from tests.emulation import device_at
from tests.integrations.common import Stream, doubled, kernels_ran, numbered


def labels_of(loader):
    return [labels.tolist() for _, labels in loader]


def trained(accelerator, loader):
    epochs = []
    for _ in range(2):
        epochs.append(steps := [])
        for _, labels in loader:
            with accelerator.accumulate():
                gathered = accelerator.gather_for_metrics(labels).tolist()
                steps.append((labels.tolist(), gathered, accelerator.sync_gradients))
    return epochs


def resumed(make, work, stateful):
    """`save_state` keeps one rank's state alone."""
    runs, settings = [], DataLoaderConfiguration(use_stateful_dataloader=stateful)
    for resumes in (False, True):
        accelerator = Accelerator(cpu=True, dataloader_config=settings)
        torch.manual_seed(0)
        loader = accelerator.prepare(make())
        if not stateful:
            accelerator.register_for_checkpointing(loader := td.wrap(loader))
        if resumes:
            accelerator.load_state(work / "state")
            runs.append([*loader, *loader])
        else:
            list(loader)
            next(batches := iter(loader))
            for rank in range(2):  # each writes a stateful loader's file, and rank 1's stays
                if rank == accelerator.process_index:
                    accelerator.save_state(work / "state")
                torch.distributed.barrier()
            runs.append([*batches, *loader])
    torch.distributed.barrier()
    return runs


def main(folder, shards, work, place):
    device, work = device_at(place), Path(work)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    dataset, results = numbered(folder, 11), {}

    def make():
        return td.DataLoader(dataset, 2, True, device=device, batch_transform=doubled)

    torch.manual_seed(accelerator.process_index)
    results["ours"] = trained(accelerator, loader := td.wrap(accelerator.prepare(make())))
    assert kernels_ran(loader, 12) and len(loader) == 3 and loader.total_batch_size == 4
    results["registered"] = resumed(make, work, stateful=False)
    results["stateful"] = resumed(make, work / "stateful", stateful=True)

    def prepared(accelerator, dataset):
        return accelerator.prepare(td.DataLoader(dataset, 2, device=device))

    results["dispatched"] = labels_of(loader := prepared(accelerator, Stream(folder, 12)))
    with pytest.raises(RuntimeError, match="dispatch_batches=False"):
        loader.state_dict()
    own = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=False))
    results["undispatched"] = labels_of(loader := prepared(own, Stream(folder, 12)))
    assert kernels_ran(loader, 6)
    tars = td.datasets.WebDataset(sorted(Path(shards).glob("*.tar")), transform=dataset.transform)
    results["shards"] = labels_of(prepared(accelerator, tars))
    results["undispatched shards"] = labels_of(prepared(own, tars))
    on_tars = functools.partial(td.DataLoader, tars, 2, device=device)
    results["stateful shards"] = resumed(on_tars, work / "stateful", stateful=True)
    settings = DataLoaderConfiguration(use_stateful_dataloader=True)
    with pytest.warns(UserWarning, match="on the CPU and leaves out device"):
        with contextlib.suppress(ImportError):  # of torchdata
            prepared(Accelerator(cpu=True, dataloader_config=settings), Stream(folder))
    with td.patch(device=device):
        loader = accelerator.prepare(torch.utils.data.DataLoader(tars, 2))
        results["patched"] = labels_of(loader)
        assert kernels_ran(loader, 6)
    torch.save(results, work / f"{accelerator.process_index}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
