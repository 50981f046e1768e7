import ast
import contextlib
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.io import cache_process
from tests.io.cache_process import value_of
from torchdali.core import cgroups
from torchdali.io import ram_sharing
from torchdali.io.ram_cache import RamCache, active_cache, shared_cache, using
from torchdali.io.ram_store import digest_of, digests_of
from torchdali.io.ram_table import Check, SlotTable

ROOT = str(Path(__file__).parents[2])


class Rank:
    def __init__(self, stack, budget, environment, launcher=()):
        inherited = {name: text for name, text in os.environ.items() if "SLURM" not in name}
        self.process = subprocess.Popen(
            [*launcher, sys.executable, cache_process.__file__, str(budget)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**inherited, "PYTHONPATH": ROOT, **environment},
        )
        stack.enter_context(self.process)

    def tell(self, code):
        print(code, file=self.process.stdin, flush=True)

    def answer(self):
        return ast.literal_eval(self.process.stdout.readline())

    def ask(self, code):
        self.tell(code)
        return self.answer()


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: Rank(stack, *arguments)


def job():
    return {"TORCHELASTIC_RUN_ID": os.urandom(8).hex(), "MASTER_PORT": "29500"}


def file_sizes(name):
    return {name: os.stat(path).st_size for name, path in ram_sharing.holders(name)}


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    st.integers(1, 40_000),
    st.lists(st.tuples(st.text("a\0é\udc80", max_size=4), st.integers(0, 2000)), max_size=90),
)
def test_it_is_a_dict_that_keeps_first_values_within_its_budget(budget, puts):
    cache, kept = RamCache.created("torchdali-test", budget), {}
    for number, (key, size) in enumerate(puts):
        value = np.random.default_rng(number).bytes(size)
        if size <= cache.room():
            kept.setdefault(key, value)
        cache.put(key, value)
    keys = [key for key, _ in puts] + ["absent"]
    expected = [kept.get(key) for key in keys]
    assert list(map(cache.get, keys)) == expected
    data = Path(cache.data_path).read_bytes()
    places = zip(*cache.places(digests_of(keys))[:2], strict=True)
    assert [data[at : at + size] if at else None for at, size in places] == expected
    misses, size = expected.count(None), sum(map(len, kept.values()))
    counts = {"hits": 2 * (len(keys) - misses), "misses": 2 * misses}
    assert cache.stats() == {"bytes": size, "budget": budget, **counts}
    assert not kept or sum(file_sizes(cache.name).values()) <= budget


def test_a_full_table_finds_all_that_it_has():
    cache, keys = RamCache.created("torchdali-test", 1 << 20), list(map(str, range(3000)))
    cache.put_all(list(map(digest_of, keys)), [key.encode() for key in keys])
    sizes = cache.places(digests_of(keys))[1]
    assert sizes.tolist() == list(map(len, keys[:1536])) + [0] * (3000 - 1536)


@pytest.mark.parametrize("written", range(15))
def test_a_slot_with_any_word_missing_matches_nothing(written):
    words = np.zeros(56, np.int64)
    table = SlotTable(words.data.cast("B"))
    table.add(digest_of("a"), 100, 7, 1, Check(0, 0))
    assert table.find(digest_of("a")) == (100, 7)
    words[:4] *= written >> np.arange(4) & 1
    assert table.find(digest_of("a")) == (0, 0)
    assert table.find_all(digests_of(["a"]))[0].tolist() == [0]


def test_a_damaged_value_is_a_miss_and_can_be_put_again():
    cache, value = RamCache.created("torchdali-test", 1 << 20), value_of(7)
    cache.put("a", value)
    with open(cache.data_path, "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(bytes([value[-1] ^ 1]))
    assert cache.get("a") is None
    cache.put("a", value)
    assert cache.get("a") == value


def test_a_table_that_is_overwritten_has_nothing_and_hangs_nobody():
    table = SlotTable(np.random.default_rng(0).integers(1, 2**62, 56 * 4).data.cast("B"))
    assert table.find(digest_of("a")) == (0, 0) and not table.find_all(digests_of("ab")).any()


def test_ranks_fill_one_cache_at_once_within_its_budget(start):
    environment = job()
    budget = (3 << 20) - 1  # ranks would join a cache of the same budget that this process has
    ranks = [start(budget, environment) for _ in range(3)]
    (name,) = {rank.ask("cache.name") for rank in ranks}
    for rank, numbers in zip(ranks, ("3000", "3000", "2999, -1, -1"), strict=True):
        rank.tell(f"fill(range({numbers}))")
    assert [rank.answer() for rank in ranks] == [0, 0, 0]
    cache = RamCache.attached(name)
    stats = cache.stats()
    assert stats["hits"] + stats["misses"] == 3 * 3000 * 2
    kept = {number: value for number in range(3000) if (value := cache.get(str(number)))}
    assert kept == {number: value_of(number) for number in kept}
    assert stats["bytes"] == sum(map(len, kept.values())) > 0.88 * budget
    assert sum(file_sizes(name).values()) <= budget


@pytest.mark.parametrize("step", ["write", "claim"])
def test_a_rank_that_is_killed_in_an_insert(start, step):
    budget = 1_000_003  # ranks would share any cache of that size which this process has made
    victim = start(budget, environment := job())
    assert victim.ask("fill(range(20))") == 0
    other = start(budget, environment)
    assert other.ask("cache.get('19')") == value_of(19)
    victim.tell(f"die_in({step!r})")
    assert victim.process.wait(60) == -9
    assert other.ask("cache.get('lost'), fill(range(40))") == (None, 0)
    assert other.ask("cache.put('lost', b'y') or cache.get('lost')") == b"y"
    late = start(budget, environment)
    assert late.ask("[cache.get(str(n)) for n in range(40)]") == list(map(value_of, range(40)))


def test_other_jobs_have_their_own_and_none_outlives_its_job(start):
    environment, step = job(), {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0"}
    ranks = [
        start(9000, environment),
        start(9000, environment, ("sh", "-c", '"$@"; true', "a wrapper")),
        start(9000, step),
        start(9000, step),
        start(9000, {**environment, "MASTER_ADDR": "another-node"}),
        start(9000, {**environment, "MASTER_PORT": "29501"}),
        start(9000, {**step, "SLURM_STEP_ID": "1"}),
        start(9000, {}),
        start(9000, {}),
    ]
    names = [rank.ask("cache.name") for rank in ranks]
    assert list(map(names.index, names)) == [0, 0, 2, 2, 4, 5, 6, 7, 8]
    assert len(file_sizes(names[-1])) == 2
    ranks[-1].process.kill()
    ranks[-1].process.wait()
    assert not file_sizes(names[-1]) and not list(ram_sharing._links().glob(f"{names[-1]}*"))


def test_ranks_find_the_cache_that_their_launcher_made_before_it_had_a_port(start):
    launcher = start(9000, {})
    code = "from torchdali.io.ram_cache import shared_cache; print(shared_cache(9000).name)"
    run = f"__import__('subprocess').check_output([sys.executable, '-c', {code!r}], text=True, "
    name = launcher.ask(run + f"env=os.environ | {job()!r}).strip()")
    assert name == launcher.ask("cache.name")


def test_a_value_is_compared_with_its_source_once_a_generation():
    cache, asked = RamCache.created("torchdali-test", 1 << 20), []
    keys, versions = ["same", "changed", "gone"], [1, 5, None]
    for key in keys:
        cache.put(key, b"old", Check(cache.generation, 1))

    def hits():
        offsets = cache.places(digests_of(keys), lambda row: asked.append(row) or versions[row])[0]
        return (offsets > 0).tolist()

    assert hits() == [True] * 3 and not asked
    cache.start_generation()
    assert hits() == hits() == [True, False, True] and asked == [0, 1, 2]
    cache.put("changed", b"new", Check(cache.generation, 5))
    assert list(map(cache.get, keys)) == [b"old", b"new", b"old"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_it(own_job, method):
    cache = shared_cache(1 << 20)
    assert cache.get("a") is None and pickle.loads(pickle.dumps(cache)) is cache
    worker = multiprocessing.get_context(method).Process(target=cache.put, args=("a", b"value"))
    with cache._writing():  # as another thread may be, at a fork
        worker.start()
    worker.join()
    assert cache.get("a") == b"value"


def test_threads_share_it(own_job):
    cache, numbers = shared_cache(4 << 20), list(range(500)) * 2

    def work(number):
        cache.put(str(number), value_of(number))
        return cache.get(str(number)), active_cache()

    with using(cache), ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, numbers)) == [(value_of(one), None) for one in numbers]
        assert active_cache() is cache
    assert active_cache() is None and cache.stats()["hits"] == 1000


def test_a_pickle_of_one_that_is_gone_keeps_nothing():
    pickled = pickle.dumps(RamCache.created("torchdali-test", 1 << 20))
    gc.collect()
    cache = pickle.loads(pickled)
    cache.put("a", b"value")
    assert cache.get("a") is None


def test_budgets(own_job, monkeypatch):
    monkeypatch.setattr(cgroups, "free_bytes", lambda: 4_000_000)
    default = shared_cache(None)
    assert default.stats()["budget"] == 1_000_000 and shared_cache(1e6) is default
    stated = shared_cache(50_000)
    assert stated.budget == 50_000 and shared_cache(None) is default
    with pytest.raises(ValueError, match="4,000,001 is more than the 4,000,000 bytes"):
        shared_cache(4_000_001)
    for budget in (0, -1, True, "1GB", float("nan"), float("inf")):
        with pytest.raises(ValueError, match="cache_bytes must be a number"):
            shared_cache(budget)
