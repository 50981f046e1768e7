import numpy as np
from scipy import stats

from torchdali.core.draws import derive, epoch_key, image_keys, uniform


def test_derive_gives_the_published_splitmix64_sequence():
    outputs = derive(np.array([1234567], np.uint64), np.arange(3))
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_every_part_of_the_key_changes_the_draw():
    epochs = [epoch_key(*parts) for parts in np.ndindex(3, 3, 3)] + [epoch_key(-1, 0, 0)]
    keys = [image_keys(key, np.arange(50), leaf) for key in epochs for leaf in (0, 1)]
    assert len(np.unique(keys)) == 28 * 2 * 50


def test_draws_are_uniform_and_independent_across_positions_and_counters():
    unit = uniform(image_keys(epoch_key(0, 0, 0), np.arange(20_000), 0), 4)
    assert stats.kstest(unit.ravel(), "uniform").pvalue > 0.01
    columns = np.column_stack([unit[1:], unit[:-1]])
    assert np.abs(np.corrcoef(columns.T) - np.eye(8)).max() < 0.03
