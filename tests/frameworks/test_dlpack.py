from tests.frameworks.common import place_of
from tests.processes import python


def test_batches_pass_to_jax_without_a_copy(folder, kernel_device, request):
    place = place_of(request)
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment |= {} if place == "cuda" else {"JAX_PLATFORMS": "cpu"}
    run = python("-m", "tests.frameworks.to_jax", folder, place, environment=environment)
    assert run.returncode == 0 and "passed" in run.stdout, run.stderr
