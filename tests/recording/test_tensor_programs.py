"""Random programs give on lazy tensors what they give on real ones."""

import random

import numpy as np
import pytest
import torch

from tests.recording.tensor_programs import (
    BOUNDED,
    EXACT,
    FOR_ONE_IMAGE,
    STARTS,
    chain,
    floats,
    name_of,
    rgb,
    tangle,
)
from torchdali.cuda.executor import Executor
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.handover import hand_over
from torchdali.pipeline.ops import matrix_of
from torchdali.pipeline.request import OutputGroup, Outputs, Request
from torchdali.pipeline.result import Result
from torchdali.recording.recorded import recorded_of, replay
from torchdali.recording.recorder import Recorder, recording
from torchdali.recording.tensors import parts_of, real


def seeds(quick, slow):
    return pytest.mark.parametrize(
        "seeds",
        [range(quick), pytest.param(range(quick, slow), marks=pytest.mark.slow)],
        ids=["quick", "long"],
    )


def description(tensor):
    """The stride of a dimension of size 1 has no effect."""
    strides = [
        stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
    ]
    return type(tensor), tensor.shape, tensor.dtype, tensor.device, strides


def assert_identical(ours, theirs, note):
    """But for the last bit of a bounded step, which in torch depends on the layout in memory."""
    rounds = theirs.is_floating_point() and any(f"'{name_of(step)}'" in note for step in BOUNDED)
    atol = 1e-6 * theirs.nan_to_num(0, 0, 0).abs().max().item() if rounds and theirs.numel() else 0
    torch.testing.assert_close(
        ours, theirs, rtol=0, atol=atol, equal_nan=True, msg=lambda text: f"{note}: {text}"
    )


def assembled(tensor, run):
    parts, arrangement = parts_of(tensor)
    return arrangement.of(torch.cat([run(part) for part in parts]))


def both_ways(program, *arguments):
    """The lazy result, the eager one, the recorder, and a note for failures."""
    theirs, trace = program(*arguments)
    state = torch.get_rng_state()
    with recording(recorder := Recorder()):
        ours, own_trace = program(*arguments)
        note = f"seed {arguments[0]}, {trace}"
        assert own_trace == trace, (note, set(own_trace) - set(trace))
        assert torch.equal(torch.get_rng_state(), state), note
        pairs = zip(ours, theirs, strict=True) if isinstance(ours, list) else [(ours, theirs)]
        for one, other in pairs:
            assert description(one) == description(other), (
                note,
                description(one),
                description(other),
            )
    return ours, theirs, recorder, note


def check_chain(seed):
    ours, theirs, recorder, note = both_ways(chain, seed, EXACT + BOUNDED)
    assert not recorder.turned_real and parts_of(ours), (note, recorder.turned_real)
    assert_identical(assembled(ours, replay), theirs, note)
    assert_identical(real(ours), theirs, note)


def check_tangle(seed):
    ours, theirs, _, note = both_ways(tangle, seed)
    for one, other in zip(ours, theirs, strict=True):
        if image := recorded_of(one):
            assert_identical(replay(image), other, note)
        if parts_of(one):
            assert_identical(assembled(one, replay), other, note)
    for one, other in zip(ours, theirs, strict=True):
        assert_identical(real(one), other, note)


@seeds(320, 6000)
def test_the_listed_calls_stay_lazy_and_give_the_eager_values(seeds):
    for seed in seeds:
        check_chain(seed)


@seeds(400, 10000)
def test_any_calls_on_tensors_and_their_aliases_give_the_eager_values(seeds):
    for seed in seeds:
        check_tangle(seed)


@seeds(60, 900)
def test_a_stack_stays_lazy_and_differs_at_most_by_rounding(seeds):
    steps = [step for step in BOUNDED if step not in FOR_ONE_IMAGE]

    def program(seed):
        r, step = random.Random(seed), steps[seed % len(steps)]
        torch.manual_seed(seed)
        x = floats(rgb(r.choice(STARTS[:4])(r)))
        return step(r, torch.stack([x, x.flip(2)])), name_of(step)

    for seed in seeds:
        ours, theirs, _, note = both_ways(program, seed)
        torch.testing.assert_close(assembled(ours, replay), theirs, rtol=0, atol=1e-6, msg=note)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_kernels(request):
    """Runs one recorded image."""
    is_real = request.param == "cuda"
    gpu = gpu_for(torch.device("cuda", 0)) if is_real else request.getfixturevalue("host_gpu")
    executor = Executor(gpu, "auto", torch.contiguous_format)

    def run(image):
        first, size = np.zeros(1, np.int64), np.array([[image.height], [image.width]])
        outputs = Outputs([OutputGroup(image.form, first, 0, *size)], *matrix_of([image.rows]))
        request = Request([image.source.content], [image.source.name], first, outputs)
        hand_over(result := executor.run([request], Result()))
        return result.pieces[0].pixels[0].cpu()

    yield run
    executor.close()


@seeds(200, 3000)
def test_the_kernels_give_the_eager_values(on_kernels, seeds):
    for seed in seeds:
        ours, theirs, _, note = both_ways(chain, seed, EXACT)
        assert_identical(assembled(ours, on_kernels), theirs, note)


@seeds(120, 1500)
def test_the_kernels_keep_within_the_bounds_where_they_are_not_exact(on_kernels, seeds):
    far = {step: [] for step in BOUNDED}
    for seed in seeds:
        ours, theirs, _, _ = both_ways(chain, seed, EXACT, BOUNDED)
        level = 1 if theirs.dtype == torch.uint8 else max(theirs.abs().max(), 1) / 255
        difference = (assembled(ours, on_kernels).double() - theirs.double()).abs()
        far[BOUNDED[seed % len(BOUNDED)]].append((difference > level).flatten())
    shares = [torch.cat(own).double().mean().item() for own in far.values()]
    # The last four are warps, or may draw one.
    assert max(shares[:-4]) <= 0.001 and max(shares[-4:]) <= 0.01, shares
