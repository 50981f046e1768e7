import email.utils
import json
import os
import shutil
import sys
import tarfile
import time
import traceback
import zipfile
from pathlib import Path

import fsspec
import pytest
import torch
from torchvision.transforms.functional import pil_to_tensor

from tests.datasets.shards import servers
from tests.datasets.shards.servers import SECRET, s3_options, serving
from tests.datasets.shards.test_tfrecords import GZIP, LABELS, PLAIN
from tests.datasets.shards.writers import (
    batches,
    flat,
    jpeg,
    members_of,
    outcomes,
    targets,
    write_shards,
    write_tar,
)
from tests.helpers import assert_same, pillow_pixels, small
from torchdali import DecodeError
from torchdali.datasets import TFRecords, WebDataset
from torchdali.datasets.shards import counts, sharded
from torchdali.datasets.streams import Place
from torchdali.io import remote, remote_ranges
from torchdali.io.ram_cache import shared_cache, using

BLOCK = 16384


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    for name, value in {"BLOCK": BLOCK, "LEAST_REQUEST": 1024, "FIRST_PAUSE": 0}.items():
        monkeypatch.setattr(remote, name, value)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The port of a server with 40 samples in s3://data/{000..002}.tar, and a cut shard."""
    folder = tmp_path_factory.mktemp("s3")
    *shards, cut = write_shards(folder, [25, 6, 9, 3])
    os.truncate(cut, 5120)
    os.rename(cut, folder / "cut")
    with pytest.MonkeyPatch.context() as patch, servers.s3_server(patch) as port:
        servers.upload(port, "data", [*shards, folder / "cut", PLAIN, GZIP])
        yield port


@pytest.fixture
def s3_proxy(s3, monkeypatch):
    import s3fs

    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)  # its own attempts only take time
    with serving(servers.Proxy(s3)) as proxy:
        proxy.options = s3_options(proxy.port)
        proxy.options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
        yield proxy


@pytest.fixture
def web(tmp_path):
    """It has 60 samples in 000.tar."""
    write_shards(tmp_path / "web", [60])
    with serving(servers.Files(tmp_path / "web")) as server:
        yield server


@pytest.fixture
def proxy(web):
    with serving(servers.Proxy(web.port)) as server:
        server.url = f"http://127.0.0.1:{server.port}/000.tar"
        yield server


@pytest.mark.parametrize("named", ["s3://data/{000..002}.tar", "s3://data/*.tar"])
def test_s3_gives_every_sample(s3, named):
    dataset = WebDataset(named, pil_to_tensor, storage_options=s3_options(s3))
    found = sorted(dataset, key=lambda sample: sample[1])
    assert_same(found, [(pillow_pixels(jpeg(number)), number) for number in range(40)])


def test_s3_tfrecords(s3):
    dataset = TFRecords("s3://data/*.tfrecord", storage_options=s3_options(s3))
    assert sorted(flat(batches(dataset, size=2, reopen=True))) == sorted(LABELS * 2)


def test_s3_in_workers_forked_after_use(s3):
    dataset = WebDataset("s3://data/*.tar", small(), shuffle=True, storage_options=s3_options(s3))
    loader = torch.utils.data.DataLoader(dataset, 8, num_workers=2, timeout=60)
    assert sorted(flat(labels.tolist() for _, labels in loader)) == list(range(40))
    assert sorted(targets(dataset)) == list(range(40))


def test_an_fsspec_that_would_hang_in_a_worker_is_refused(monkeypatch):
    monkeypatch.setattr("fsspec.__version__", "2024.2.0")
    with pytest.raises(ImportError, match=r"needs fsspec 2025\.9 or newer, not 2024\.2"):
        targets(WebDataset("memory://a.tar"))


def test_s3_cut_and_missing_shards(s3):
    first, error = targets(WebDataset("s3://data/cut", storage_options=s3_options(s3)))
    assert (first, error.path) == (40, "s3://data/cut") and "is cut" in error.cause
    for named in "s3://data/absent.tar", "s3://data/*.zip":
        with pytest.raises(FileNotFoundError, match="s3://data/"):
            targets(WebDataset(named, storage_options=s3_options(s3)))
    with pytest.raises(ValueError, match="s3://data/ is a folder"):
        targets(WebDataset("s3://data/", storage_options=s3_options(s3)))


def test_s3_over_a_line_that_drops_before_any_block_is_whole(s3_proxy):
    s3_proxy.limit = BLOCK // 2
    dataset = WebDataset("s3://data/000.tar", pil_to_tensor, storage_options=s3_proxy.options)
    assert_same(list(dataset), [(pillow_pixels(jpeg(number)), number) for number in range(25)])
    starts = [start for start, _ in s3_proxy.ranges]
    assert s3_proxy.drops and starts == sorted(starts)


def test_an_s3_outage_is_no_bad_sample_and_the_cursor_outlives_it(s3_proxy):
    options = {"shuffle": True, "shuffle_window": 4, "storage_options": s3_proxy.options}
    dataset = WebDataset("s3://data/000.tar", **options)
    expected, samples = targets(dataset), iter(dataset)
    found, s3_proxy.limit = outcomes(samples, 2), 0
    with pytest.raises(ConnectionError, match=r"000\.tar cannot be read, after 6 att") as raised:
        while more := outcomes(samples, 1):
            found += more
    assert not isinstance(raised.value, DecodeError) and SECRET not in str(raised.value)
    assert s3_proxy.drops <= 2 * remote.ATTEMPTS
    s3_proxy.limit = float("inf")
    assert found + outcomes(samples) == expected


def test_a_stalled_connection_times_out(proxy, monkeypatch):
    samples = iter(WebDataset(proxy.url))
    outcomes(samples, 1)
    monkeypatch.setattr(remote, "PATIENCE", 0.2)
    monkeypatch.setattr(remote, "ATTEMPTS", 2)
    proxy.limit, proxy.stalls = 0, True
    with pytest.raises(ConnectionError, match=r"no answer came within 0\.2 seconds"):
        outcomes(samples)


def test_resuming_asks_for_its_window_and_nothing_before(web, proxy):
    dataset, place = WebDataset(proxy.url, shuffle=True, shuffle_window=10), Place(0, 0, 1, 1)
    cursor = dataset.open_stream(place, 0)
    outcomes(cursor, 47)
    state, rest = cursor.state(), outcomes(cursor)
    proxy.ranges.clear()
    assert outcomes(dataset.open_stream(place, 0, state)) == rest and len(rest) == 13
    with tarfile.open(web.folder / "000.tar") as tar:
        assert min(proxy.ranges)[0] == tar.getmember("0040.cls").offset


def test_a_server_without_ranges_sends_the_shard_once(web):
    web.knows_ranges = False
    dataset = WebDataset(f"http://127.0.0.1:{web.port}/000.tar")
    assert targets(dataset) == list(range(60)) and web.requests == 2
    assert flat(batches(dataset, size=25, reopen=True)) == list(range(60))


@pytest.mark.parametrize("cache", ["filecache", "simplecache", "blockcache", "cached"])
@pytest.mark.parametrize("form", ["{}::memory://a.tar", "zip://a::{}::memory://a.zip", "{}://a"])
def test_fsspecs_disk_caches_are_refused(cache, form):
    for kind in WebDataset, TFRecords:
        with pytest.raises(ValueError, match=rf"fsspec's {cache}, .*\n.*cache=\"ram\""):
            kind(form.format(cache))


def test_shards_in_an_archive_on_a_server(web):
    with zipfile.ZipFile(web.folder / "cached.zip", "w") as archive:
        archive.write(web.folder / "000.tar", "cached/000.tar")
    dataset = WebDataset(f"zip://cached/*.tar::http://127.0.0.1:{web.port}/cached.zip")
    assert targets(dataset) == list(range(60))


@pytest.mark.parametrize("is_local", [False, True])
def test_an_archive_that_is_rewritten_while_its_shard_is_read(web, is_local):
    def pack(first):
        labels = range(first, first + 60)
        members = [[(f"{one}.jpg", jpeg(0)), (f"{one}.cls", b"%d" % one)] for one in labels]
        write_tar(web.folder / "inner.tar", [one for pair in members for one in pair])
        write_tar(archive, [("a.tar", (web.folder / "inner.tar").read_bytes())])
        os.utime(archive, (1, 1))

    archive, web.tags = web.folder / "outer.tar", "obeyed"
    pack(100)
    place = archive if is_local else f"http://127.0.0.1:{web.port}/outer.tar"
    dataset = WebDataset(f"tar://a.tar::{place}")
    found = outcomes(samples := iter(dataset), 1)
    pack(200)
    with pytest.raises(OSError, match="has changed while it was being read"):
        while more := outcomes(samples, 1):
            found += more
    assert found == list(range(100, 100 + len(found)))
    assert targets(dataset) == list(range(200, 260))


@pytest.mark.parametrize(
    ("status", "kind", "requests"),
    [(404, FileNotFoundError, 2), (403, PermissionError, 2), (503, ConnectionError, 12)],
)
def test_refusals_name_the_url_without_its_secrets(web, status, kind, requests):
    host = f"127.0.0.1:{web.port}"
    dataset = WebDataset(f"http://me:{SECRET}@{host}/000.tar?token={SECRET}", target="__url__")
    assert set(targets(dataset)) == {f"http://{host}/000.tar"}
    web.status, web.requests = status, 0
    with pytest.raises(kind, match=f"http://{host}/000.tar cannot be read") as raised:
        targets(dataset)
    assert web.requests == requests and raised.value.__context__ is None
    texts = (
        *traceback.format_exception(raised.value),
        repr(dataset),
        json.dumps(dataset.resume_identity()),
    )
    assert SECRET not in "".join(texts)


def test_missing_credentials_are_not_tried_again(monkeypatch):
    from botocore.exceptions import NoCredentialsError
    from fsspec.implementations.memory import MemoryFileSystem

    def refuse(system, path):
        raise NoCredentialsError

    monkeypatch.setattr(MemoryFileSystem, "info", refuse)
    with pytest.raises(PermissionError, match="Unable to locate credentials"):
        targets(WebDataset("memory://a.tar"))


def test_a_library_that_quotes_a_secret_is_censored(monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    def refuse(system, path):
        raise PermissionError(f"token {SECRET} is wrong")

    monkeypatch.setattr(MemoryFileSystem, "info", refuse)
    with pytest.raises(PermissionError, match=r"token \.\.\. is wrong"):
        targets(WebDataset("memory://a.tar", storage_options={"login": {"token": SECRET}}))


def test_the_ram_cache_keeps_blocks_until_the_shard_changes(web, proxy):
    dataset = WebDataset(proxy.url)
    with using(shared_cache(4 << 20)):
        assert targets(dataset) == list(range(60)) and proxy.ranges
        proxy.ranges.clear()
        assert flat(batches(dataset, size=7, reopen=True)) == list(range(60)) and not proxy.ranges
        write_shards(web.folder, [3])
        assert targets(dataset) == [0, 1, 2]


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match=r"torchdali\[s3\]"):
        targets(WebDataset("s3://data/000.tar"))


@pytest.mark.parametrize("kind", [str, Path, " {}\n".format])
@pytest.mark.parametrize(
    "form",
    [
        "http://me:my {secret}@{host}/000.tar",
        "http://me:a::{secret}@{host}/000.tar",
        "http://{secret}@{host}/000.tar",
        "http://{host}/000.tar?name=a b&sig={secret}",
        "http://{host}/000.tar?sig=a::{secret}",
    ],
)
def test_no_form_of_a_url_shows_its_secret(web, indexes, kind, form):
    url = kind(form.format(secret=SECRET, host=f"127.0.0.1:{web.port}"))
    dataset = WebDataset(url, target="__url__", epoch_size=60)
    assert set(targets(dataset)) == {f"http://127.0.0.1:{web.port}/000.tar"}
    web.status = 403
    with pytest.raises(PermissionError) as raised:
        targets(dataset)
    kept = [(file, file.read_bytes()) for file in indexes.glob("*-count")]
    assert kept and SECRET not in ascii([dataset, dataset.resume_identity(), raised.value, kept])


def replace(shard):
    """By one of the same size, with the labels from 100 on."""
    size = os.path.getsize(shard)
    write_tar(shard, members_of(range(100, 160)))
    assert os.path.getsize(shard) == size


def assert_stops_at_the_change(dataset, change):
    samples = iter(dataset)
    found = outcomes(samples, 1)
    change()
    for _ in range(2):  # and it does not go on in the new one
        with pytest.raises(OSError, match=r"000\.tar has changed"):
            while more := outcomes(samples, 1):
                found += more
    assert found == list(range(len(found))) and targets(dataset) == list(range(100, 160))


@pytest.mark.parametrize("tags", ["obeyed", "ignored"])
def test_a_shard_that_is_replaced_on_a_web_server(web, tags):
    web.tags = tags
    dataset = WebDataset(f"http://127.0.0.1:{web.port}/000.tar")
    replace(shutil.copy(web.folder / "000.tar", new := web.folder / "new"))
    assert_stops_at_the_change(dataset, lambda: os.replace(new, web.folder / "000.tar"))
    assert (412 in web.statuses) == (tags == "obeyed")


def test_a_shard_that_is_replaced_in_s3(s3, tmp_path):
    servers.upload(s3, "changing", shards := write_shards(tmp_path, [60]))
    dataset = WebDataset("s3://changing/*.tar", storage_options=s3_options(s3))
    replace(shards[0])
    writer = fsspec.filesystem("s3", skip_instance_cache=True, **s3_options(s3))
    assert_stops_at_the_change(dataset, lambda: writer.put(shards[0], "changing/000.tar"))


def test_a_shard_that_is_replaced_in_another_file_system(tmp_path):
    (shard,), system = write_shards(tmp_path, [60]), fsspec.filesystem("memory")
    system.put(shard, url := f"memory://{tmp_path.name}/000.tar")
    replace(shard)
    assert_stops_at_the_change(WebDataset(url), lambda: system.pipe(url, Path(shard).read_bytes()))


def test_the_ram_cache_gives_no_old_block_of_a_shard_of_the_same_size(web):
    for web.tags in "obeyed", None:
        (shard,) = write_shards(web.folder, [60])
        dataset = WebDataset(f"http://127.0.0.1:{web.port}/000.tar")
        with using(cache := shared_cache(4 << 20)):
            assert targets(dataset) == list(range(60))
            replace(shard)
            if web.tags is None:
                cache.start_generation()  # as a new loader does
            assert targets(dataset) == list(range(100, 160))


@pytest.mark.parametrize(("status", "after"), [(429, 0), (503, 1)])
def test_retry_after_is_honoured(web, status, after):
    samples = iter(WebDataset(f"http://127.0.0.1:{web.port}/000.tar"))
    found = outcomes(samples, after)
    web.busy, web.busy_until = (status, "1"), time.time() + 0.9
    assert found + outcomes(samples) == list(range(60)) and web.statuses.count(status) == 1


def test_retry_after_in_other_forms(web):
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    assert 90 < remote_ranges.seconds_to_wait({"retry-after": date}) <= 100
    for nonsense in "", "soon", "-1", "nan", "inf", "Thu, 01 Jan 1970 00:00:00 GMT":
        assert remote_ranges.seconds_to_wait({"retry-after": nonsense}) == 0
    outcomes(samples := iter(WebDataset(f"http://127.0.0.1:{web.port}/000.tar")), 1)
    web.busy, web.busy_until = (429, "86400"), float("inf")
    with pytest.raises(ConnectionError, match="asks to wait for 86,400 seconds"):
        outcomes(samples)


def test_s3s_retry_after_is_found():
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    about = {"HTTPStatusCode": 503, "HTTPHeaders": {"retry-after": "7"}}
    error = ClientError({"Error": {"Code": "SlowDown"}, "ResponseMetadata": about}, "GetObject")
    assert remote._pause_asked(translate_boto_error(error)) == 7


def test_a_file_system_that_is_not_asynchronous_downloads_each_byte_once(tmp_path):
    data, fetched = Path(write_shards(tmp_path, [60])[0]).read_bytes(), []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(data[start:end])
            return fetched[-1]

    class System(fsspec.AbstractFileSystem):
        def info(self, path):
            return {"name": path, "size": len(data), "type": "file"}

        def _open(self, path, mode, **options):
            return File(self, path, mode, **options)

    fsspec.register_implementation("counting", System, clobber=True)
    assert targets(WebDataset("counting://a.tar")) == list(range(60)) and b"".join(fetched) == data


def test_streams_of_a_large_set_never_read_two_versions_of_a_shard(web, monkeypatch):
    monkeypatch.setattr(sharded, "MAX_VERSIONS", 1)
    (folder := web.folder / "large").mkdir()
    shards, web.tags = write_shards(folder, [4, 8, 2, 2]), "obeyed"
    url = f"http://127.0.0.1:{web.port}/large/{{000..003}}.tar"
    dataset = WebDataset(url, epoch_size=[4, 8, 2, 2])
    first, second = (dataset.open_stream(Place(0, 0, 1, 1), stream) for stream in range(2))
    assert outcomes(first, 1) == [0] and outcomes(second) == list(range(8, 16))
    write_tar(shards[1], members_of(range(11, 3, -1)))
    with pytest.raises(OSError, match=r"001\.tar has changed"):
        outcomes(first)


def test_remote_shards_are_counted_once_for_their_epoch_size(web):
    web.tags, url = "obeyed", f"http://127.0.0.1:{web.port}/{{000..003}}.tar"
    size = sum(map(os.path.getsize, write_shards(web.folder, [30, 10, 30, 10])))
    datasets = [WebDataset(url, epoch_size=80) for _ in range(2)]
    assert web.sent == size and sorted(flat(batches(datasets[1], size=4))) == list(range(80))


@pytest.mark.parametrize("most", [1, 1000])
def test_a_dataset_asks_about_each_counted_shard_once(web, monkeypatch, most):
    monkeypatch.setattr(sharded, "MAX_VERSIONS", most)
    web.tags, url = "obeyed", f"http://127.0.0.1:{web.port}/{{000..003}}.tar"
    write_shards(web.folder, [3, 1, 3, 1])
    WebDataset(url, epoch_size=8)
    web.requests = 0
    WebDataset(url, epoch_size=8)
    assert web.requests == 4


@pytest.mark.parametrize("place", ["web", "web without ranges", "archive"])
def test_a_shard_with_the_same_size_and_time_is_counted_and_read_again(web, place):
    web.tags, web.knows_ranges = "size and time", place == "web"
    shard, archive = web.folder / "a.tar", web.folder / "outer.tar"
    url = f"tar://a.tar::{archive}" if place == "archive" else f"http://127.0.0.1:{web.port}/a.tar"
    for labels in [0, 1, 2], [5, 6, 7, 8, 9]:
        os.truncate(write_tar(shard, members_of(labels)), 40960)
        os.utime(write_tar(archive, [("a.tar", shard.read_bytes())]), (1, 1))
        with using(shared_cache(4 << 20)):
            dataset = WebDataset([url] * 4, epoch_size=4 * len(labels))
            assert sorted(flat(batches(dataset, size=1))) == sorted(labels * 4)


def test_of_a_large_set_only_the_first_and_last_shard_are_counted(web, monkeypatch):
    monkeypatch.setattr(counts, "MAX_DOWNLOAD_BYTES", 1000)
    url = f"http://127.0.0.1:{web.port}/{{000..003}}.tar"
    shards = write_shards(web.folder, [9, 9, 9, 2])
    dataset = WebDataset(url, epoch_size=29, shuffle=True)
    assert web.sent == os.path.getsize(shards[0]) + os.path.getsize(shards[3])
    assert sorted(flat(batches(dataset, size=4))) == list(range(29))


@pytest.mark.parametrize("knows_ranges", [False, True])
def test_no_sample_is_taken_of_a_shard_that_is_not_counted(web, monkeypatch, knows_ranges):
    monkeypatch.setattr(counts, "MAX_DOWNLOAD_BYTES", 1000)
    web.tags, web.knows_ranges, sent = "size and time", knows_ranges, []
    for count in 2, 20:
        (folder := web.folder / str(count)).mkdir()
        write_shards(folder, [3] * count)
        web.sent, url = 0, f"http://127.0.0.1:{web.port}/{count}/{{000..{count - 1:03}}}.tar"
        WebDataset(url, epoch_size=3 * count)
        sent.append(web.sent)
    assert sent[0] == sent[1] > 0


def test_a_large_set_of_uneven_shards_gives_each_sample_once(web, monkeypatch):
    monkeypatch.setattr(counts, "MAX_DOWNLOAD_BYTES", 1000)
    write_shards(web.folder, [9, 1, 30, 2])
    url = f"http://127.0.0.1:{web.port}/{{000..003}}.tar"
    dataset = WebDataset(url, epoch_size=42, shuffle=True)
    assert sorted(flat(batches(dataset, size=4))) == list(range(42))


def test_a_large_set_is_not_read_through_for_a_short_epoch(web, monkeypatch):
    monkeypatch.setattr(counts, "MAX_DOWNLOAD_BYTES", 1000)
    shards = write_shards(web.folder, [30, 20, 30, 2])
    dataset = WebDataset(f"http://127.0.0.1:{web.port}/{{000..003}}.tar", epoch_size=8)
    assert web.sent == os.path.getsize(shards[0]) + os.path.getsize(shards[3])
    assert len(set(flat(batches(dataset, size=4)))) == 8
