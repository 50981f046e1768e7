"""Times each job under our loader, DALI and torch's loader."""

import collections
import itertools
import re
from functools import partial

import torch

from benchmarks.images.jobs import JOBS
from benchmarks.measure import consume_rounds, steady_runs


def _print_kernels(batches):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        samples = consume_rounds(batches, 0.3)
        torch.cuda.synchronize()
    totals, launches = collections.Counter(), collections.Counter()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = re.sub(r"void |td::|\(anonymous namespace\)::|\(.*", "", event.name).strip()
            totals[name] += event.time_range.elapsed_us()
            launches[name] += 1
    for name, total in totals.most_common(20):
        each = f"{total / samples:8.2f} µs a sample {total / launches[name]:9.0f} µs a launch"
        print(f"{each}  {name[:80]}")


def _started(make, workload, name):
    """The loader, its epochs one after another, and the number of its workers."""
    torch.zeros(1, device="cuda")  # or workers would get ahead while CUDA starts
    loader = make(workload.root.with_name(JOBS[name].files))
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return loader, batches, getattr(loader, "loader", loader).num_workers  # timm wraps torch's


def _ours(workload, name):
    loader, batches, workers = _started(JOBS[name].ours, workload, name)
    runs = steady_runs(workload, batches, workers)
    print(loader.explain(), loader.stats(), sep="\n", flush=True)
    if workload.prints_kernels:
        _print_kernels(batches)
    return {f"{name}, torchdali": runs}


def _torchs(workload, name):
    _, batches, workers = _started(JOBS[name].torch, workload, name)
    return {f"{name}, torch": steady_runs(workload, batches, workers)}


def _dalis(workload, name, setting):
    job = JOBS[name]
    batches = job.dali(workload.root.with_name(job.files), *setting)
    return {f"{name}, DALI {setting}": steady_runs(workload, batches)}


def cases_of(name):
    """DALI has stalled in a process that had used the JPEG engines, so each setting gets one."""
    job, cases = JOBS[name], {name: [partial(_ours, name=name)]}
    if job.torch:
        cases[f"{name}-torch"] = [partial(_torchs, name=name)]
    if job.dali:
        cases[f"{name}-dali"] = [partial(_dalis, name=name, setting=s) for s in job.dali_settings]
    return cases
