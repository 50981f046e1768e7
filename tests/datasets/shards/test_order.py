"""Splitting, shuffling and resuming, by index (plain shards) and by scan (gzipped ones)."""

import functools
import itertools
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.datasets.shards.writers import batches, flat, outcomes, targets, write_shards
from tests.helpers import small
from torchdali.datasets import WebDataset, streams
from torchdali.datasets.shards import by_scan, inputs
from torchdali.datasets.shards import counts as counting

MODES = ["w", "w:gz"]
quick = settings(max_examples=40)
layouts = st.lists(st.integers(5, 12), min_size=1, max_size=20).map(tuple)
shuffles = st.sampled_from([{}, {"shuffle": True}, {"shuffle": True, "shuffle_window": 4}])
places = {"ranks": st.integers(1, 5), "size": st.integers(1, 7)}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @functools.cache
    def write(counts, mode):
        return write_shards(tmp_path_factory.mktemp("order"), counts, mode, lambda _: b"x" * 100)

    return write


def every_rank(dataset, ranks, size):
    return [batches(dataset, 1, rank, ranks, size) for rank in range(ranks)]


@quick
@given(st.lists(st.integers(0, 9), max_size=20), st.sampled_from(MODES), shuffles, st.data())
def test_exact_gives_each_sample_once(written, counts, mode, shuffle, data):
    dataset = WebDataset(written((1, *counts), mode), exact=True, **shuffle)
    found = every_rank(dataset, data.draw(places["ranks"]), data.draw(places["size"]))
    assert sorted(flat(flat(found))) == list(range(1 + sum(counts)))


@quick
@given(counts=layouts, shuffle=shuffles, **places)
def test_local_ranks_make_equal_batches_of_every_sample(written, counts, shuffle, ranks, size):
    found = every_rank(WebDataset(written(counts, "w"), **shuffle), ranks, size)
    full, rest = divmod(each := -(-sum(counts) // ranks), size)
    assert [list(map(len, own)) for own in found] == [[size] * full + [rest] * bool(rest)] * ranks
    seen = Counter(flat(flat(found)))
    assert set(seen) == set(range(sum(counts))) and seen.total() == each * ranks


@quick
@given(layouts, st.sampled_from(MODES), shuffles, st.integers(1, 300), st.data())
def test_an_epoch_size_gives_all_ranks_the_same_batches(
    written, counts, mode, shuffle, total, data
):
    ranks, size = data.draw(places["ranks"]), data.draw(places["size"])
    found = every_rank(WebDataset(written(counts, mode), epoch_size=total, **shuffle), ranks, size)
    sizes, each = [list(map(len, own)) for own in found], -(-total // ranks)
    assert sizes == sizes[:1] * ranks
    assert sum(sizes[0]) == each and len(sizes[0]) == -(-each // size)
    owned = [set(flat(own)) for own in found]
    if each * ranks <= sum(counts):
        assert sum(map(len, owned)) == len(set.union(*owned))


@quick
@given(counts=st.lists(st.integers(0, 30), max_size=20), shuffle=shuffles, **places)
def test_the_true_epoch_size_gives_each_sample_once(written, counts, shuffle, ranks, size):
    total = 1 + sum(counts)
    dataset = WebDataset(written((1, *counts), "w:gz"), epoch_size=total, **shuffle)
    seen = Counter(flat(flat(every_rank(dataset, ranks, size))))
    assert set(seen) == set(range(total)) and seen.total() == -(-total // ranks) * ranks


def test_counts_are_kept_until_their_shard_changes(tmp_path, monkeypatch):
    shards, read, records = write_shards(tmp_path, [9, 2], "w:gz"), [], inputs.records
    monkeypatch.setattr(inputs, "records", lambda *all: read.append(all[0]) or records(*all))
    for _ in range(2):
        WebDataset(shards, epoch_size=11)
    assert read == shards
    write_shards(tmp_path, [2, 9], "w:gz")
    assert sorted(flat(flat(every_rank(WebDataset(shards, epoch_size=11), 2, 1)))[:11]) == [
        *range(11)
    ]


def test_a_stored_count_opens(tmp_path):
    stored = Path(__file__).with_name("stored") / "gzip.tfrecord-count-v2"
    assert counting.index.read(stored).summary.rows == 5


def test_stated_counts_need_no_pass_and_must_fit_the_shards(written, monkeypatch):
    monkeypatch.setattr(counting.Survey, "counts", None)
    dataset = WebDataset(shards := written((30, 10, 30, 10), "w:gz"), epoch_size=[30, 10, 30, 10])
    assert sorted(flat(flat(every_rank(dataset, 2, 4)))) == list(range(80))
    with pytest.raises(ValueError, match="2 counts for 4 shards"):
        WebDataset(shards, epoch_size=[40, 40])


def test_a_state_from_before_shards_were_counted_goes_on_as_it_began(written):
    dataset, place = (
        WebDataset(written((3, 1, 3, 1), "w:gz"), epoch_size=8),
        streams.Place(0, 0, 1, 1),
    )
    cursor = dataset.open_stream(place, 1, [1, 0, 0, False, 0, 1])  # it had the shards 1 and 3
    assert outcomes(cursor, 1) == [7]
    assert outcomes(dataset.open_stream(place, 1, cursor.state())) == [3, 7]


@pytest.mark.parametrize(("full", "ranks"), [(4, 1), (8, 2)])
def test_a_short_last_shard_neither_swamps_the_epochs_nor_hides_samples(written, full, ranks):
    total = 20 * full + 1
    dataset = WebDataset(written((20,) * full + (1,), "w:gz"), shuffle=True, epoch_size=total)
    epochs = [
        Counter(flat(flat(batches(dataset, epoch, rank, ranks, 2) for rank in range(ranks))))
        for epoch in range(8)
    ]
    assert set().union(*epochs) == set(range(total))
    assert max(max(seen.values()) for seen in epochs) <= 3


@quick
@given(layouts, st.sampled_from(MODES), shuffles, st.none() | st.integers(1, 300), st.data())
def test_a_stream_goes_on_from_any_state(written, counts, mode, shuffle, total, data):
    dataset = WebDataset(written(counts, mode), epoch_size=total, exact=not total, **shuffle)
    ranks, size = data.draw(places["ranks"]), data.draw(places["size"])
    place = 2, ranks - 1, ranks, size
    assert batches(dataset, *place, reopen=True) == batches(dataset, *place)


@pytest.mark.parametrize("mode", MODES)
def test_the_shuffle_follows_seed_and_epoch(written, mode):
    def order(seed, epoch):
        dataset = WebDataset(written((15,) * 12, mode), shuffle=True, seed=seed, exact=True)
        return flat(batches(dataset, epoch, 0, 2, 10))

    orders = [order(0, 0), order(0, 1), order(1, 0)]
    assert order(0, 0) == orders[0]
    assert len({frozenset(one) for one in orders}) == 3  # the rank has other shards
    assert all(sum(b == a + 1 for a, b in itertools.pairwise(one)) < 12 for one in orders)


def test_the_order_of_a_seed_stays_as_saved_states_expect(written):
    for mode, expected in (
        ("w", [6, 4, 5, 7, 11, 10, 9, 8, 1, 0, 2, 3]),
        ("w:gz", [4, 5, 9, 7, 0, 3, 6, 8, 10, 1, 2, 11]),
    ):
        dataset = WebDataset(written((4, 3, 5), mode), shuffle=True, shuffle_window=4, seed=7)
        assert flat(batches(dataset, 1, size=2)) == expected


@pytest.mark.parametrize("mode", MODES)
def test_samples_stay_within_their_window(written, mode):
    found = targets(WebDataset(written((40,), mode), shuffle=True, shuffle_window=8))
    assert [one // 8 for one in found] == [one // 8 for one in range(40)] and found != sorted(found)


def test_a_window_of_bytes_has_a_limit(written, monkeypatch):
    monkeypatch.setattr(by_scan, "MAX_WINDOW_BYTES", 500)
    dataset = WebDataset(written((40,), "w:gz"), shuffle=True)
    assert [one // 5 for one in targets(dataset)] == [one // 5 for one in range(40)]
    assert batches(dataset, size=3, reopen=True) == batches(dataset, size=3)


def test_local_batches_are_in_the_shards_order(written):
    assert flat(batches(WebDataset(written((400, 300), "w")), size=9)) == list(range(700))


def test_ranks_need_a_size_that_cannot_be_counted(written):
    with pytest.raises(ValueError, match=r"(?s)2 ranks.*epoch_size.*exact=True"):
        batches(WebDataset(written((5, 5), "w:gz")), ranks=2)


def test_a_quota_is_not_sought_for_ever_in_empty_shards(written):
    with pytest.raises(ValueError, match="no sample for this rank"):
        batches(WebDataset(written((0, 0), "w:gz"), epoch_size=10))


@pytest.mark.parametrize(
    ("options", "lengths"),
    [({}, [8, 8, 8]), ({"exact": True}, [7, 8, 8]), ({"epoch_size": 100}, [34, 34, 34])],
)
def test_the_length_is_the_ranks_own(shards, monkeypatch, options, lengths):
    dataset = WebDataset(shards, **options)
    for rank, length in enumerate(lengths):
        monkeypatch.setattr(streams, "rank_and_count", lambda rank=rank: (rank, 3))
        assert len(dataset) == len(outcomes(iter(dataset))) == length


def test_the_identity_follows_the_data_and_not_its_folder(shards, tmp_path):
    identity = WebDataset(shards).resume_identity()
    assert WebDataset(write_shards(tmp_path / "moved", [7, 3, 9, 4])).resume_identity() == identity
    assert WebDataset(write_shards(tmp_path / "other", [7, 3, 8, 5])).resume_identity() != identity
    assert WebDataset(shards, seed=1).resume_identity() != identity


@pytest.mark.parametrize("mode", MODES)
def test_shards_of_the_same_names_are_told_apart(tmp_path, mode):
    train = write_shards(tmp_path / "train", [9], mode)
    val = write_shards(tmp_path / "val", [9], mode, lambda _: bytes(9000))
    assert WebDataset(train).resume_identity() != WebDataset(val).resume_identity()


def test_remote_shards_are_known_by_their_url_without_its_secrets():
    urls = "memory://train/0.tar?key=a", "memory://train/0.tar?key=b", "memory://val/0.tar?key=a"
    first, same, other = (WebDataset(url).resume_identity() for url in urls)
    assert first == same != other


@pytest.mark.parametrize("mode", MODES)
def test_torchs_persistent_workers_split_the_samples_and_follow_the_epoch(tmp_path, mode):
    dataset = WebDataset(write_shards(tmp_path, [7, 3, 9], mode), small(), shuffle=True)
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=2, persistent_workers=True)
    orders = []
    for epoch in 0, 1, 0:
        dataset.set_epoch(epoch)
        orders.append(flat(labels.tolist() for _, labels in loader))
    assert sorted(orders[1]) == list(range(19)) and orders[0] == orders[2] != orders[1]


def test_a_spawned_worker_knows_its_rank(shards, monkeypatch):
    monkeypatch.setattr(streams, "rank_and_count", lambda: (1, 2))
    dataset = WebDataset(shards, small(), exact=True)
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=1, multiprocessing_context="spawn")
    assert flat(labels.tolist() for _, labels in loader) == list(range(11, 23))
