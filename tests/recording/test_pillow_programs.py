"""Random programs of Pillow calls give the same images with recording as without."""

import random

import numpy as np
import pytest
import torch

from tests.recording.pillow_programs import LISTED, described, run
from torchdali.cuda.executor import Executor
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.handover import hand_over
from torchdali.pipeline.form import Form
from torchdali.pipeline.ops import matrix_of
from torchdali.pipeline.request import OutputGroup, Outputs, Request
from torchdali.pipeline.result import Result
from torchdali.recording.recorded import recorded_of, replay
from torchdali.recording.recorder import Recorder, recording


def seeds(quick, slow):
    long = pytest.param(range(quick, slow), marks=pytest.mark.slow, id="many")
    return pytest.mark.parametrize("seeds", [pytest.param(range(quick), id="some"), long])


def recorded_run(seed, unknown=0.0):
    with recording(Recorder()):
        return run(seed, unknown)


@seeds(400, 5000)
def test_the_listed_calls_stay_lazy_and_their_rows_give_pillows_pixels(seeds):
    used = set()
    for seed in seeds:
        (images, histories), (expected, their_histories) = recorded_run(seed), run(seed)
        assert histories == their_histories, seed
        for image, theirs, history in zip(images, expected, histories, strict=True):
            assert (recorded := recorded_of(image)), (seed, history)
            assert np.array_equal(replay(recorded), theirs), (seed, history)
            used.update(history)
        assert [*map(described, images)] == [*map(described, expected)], (seed, histories)
    assert used == set(LISTED)


@seeds(600, 8000)
def test_unknown_and_in_place_calls_act_as_on_real_images(seeds):
    for seed in seeds:
        (images, histories), (expected, their_histories) = recorded_run(seed, 0.4), run(seed, 0.4)
        assert histories == their_histories, seed
        order = random.Random(seed).sample(range(len(images)), len(images))
        # Half of the programs hand their rows to nobody, which lets images keep their pixels.
        records = [recorded_of(image) if seed % 2 else None for image in images]
        for at in order:
            assert described(images[at]) == described(expected[at]), (seed, histories[at])
            images[at].paste(0, (0, 0, *images[at].size))  # which no other image may notice
        for recorded, theirs, history in zip(records, expected, histories, strict=True):
            assert not recorded or np.array_equal(replay(recorded), theirs), (seed, history)


def on_kernels(executor, records):
    """Of lazy images that have one source, as arrays [H, W, C]."""
    groups = [
        OutputGroup(Form("tensor", torch.uint8, form.channels), np.array([0]), view, *sides)
        for view, (_, _, form, *size) in enumerate(records)
        for sides in [np.array(size)[:, None]]
    ]
    source, outputs = records[0].source, Outputs(groups, *matrix_of(one.rows for one in records))
    request = Request([source.content], [source.name], np.array([0]), outputs)
    hand_over(result := executor.run([request], Result()))
    pairs = (zip(one.slots.tolist(), one.pixels.cpu(), strict=True) for one in result.pieces)
    by_slot = {slot: pixels.permute(1, 2, 0).numpy() for own in pairs for slot, pixels in own}
    return [by_slot[slot] for slot in range(len(records))]


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def executor(request):
    on_gpu = request.param == "cuda"
    gpu = gpu_for(torch.device("cuda", 0)) if on_gpu else request.getfixturevalue("host_gpu")
    yield (executor := Executor(gpu, "auto", torch.contiguous_format))
    executor.close()


@seeds(200, 3000)
def test_the_kernels_give_pillows_pixels(executor, seeds):
    close = []
    for seed in seeds:
        (images, histories), (expected, _) = recorded_run(seed), run(seed)
        ours = on_kernels(executor, [*map(recorded_of, images)])
        for pixels, theirs, history in zip(ours, expected, histories, strict=True):
            theirs = np.atleast_3d(theirs)
            assert pixels.shape == theirs.shape, (seed, history)
            if any(name.startswith("warp") for name in history):
                close.append((abs(pixels.astype(int) - theirs) <= 1).mean())
            assert np.array_equal(pixels, theirs) or "warp" in str(history), (seed, history)
    assert np.mean(close) >= 0.999 and min(close) >= 0.9
