"""No entry that takes a path shows the secrets of a URL, wherever in a list that stands."""

import inspect
import json
import traceback
import warnings
from pathlib import Path

import pytest
import torch
import torchvision

import torchdali as td
from tests.helpers import Deferring, picture, small
from torchdali.core.errors import stalled_read
from torchdali.core.secrets import shown

SECRET = "hunter" + "2"  # in two parts, since a traceback quotes the source
FORMS = {
    "plain": f"http://me:{SECRET}@127.0.0.1/data/a.mp4?sig={SECRET}",
    "spaces": f" http://me:my {SECRET}@127.0.0.1/data/a b.mp4?name=a b&sig=x/y {SECRET}",
    "Path": Path(f"s3://id:{SECRET}/{SECRET}@127.0.0.1/data/a.mp4?sig=x/{SECRET}"),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://id:se/cr+et@bucket/a.tar", "s3://bucket/a.tar"),
        ("https://me:p@ss@host:80/a@b.tar?sig=x/y&z", "https://host:80/a@b.tar"),
        ("http://me:my pass?word@host/a.tar?name=a b&sig=x", "http://host/a.tar"),
        ("zip://a.tar::http://me:x@host/a.zip?sig=a@b", "zip://a.tar::http://host/a.zip"),
        ("simplecache::https://token@host/a.tar", "simplecache::https://host/a.tar"),
        ("/home/https:/me:x@host/a?sig=x/b.jpg", "/home/https:/host/a"),
        (
            "'http://a/b?x', 'http://me:x@c/d?y' differ.\nWhy?",
            "'http://a/b', 'http://c/d' differ.\nWhy?",
        ),
        ("s3://id:123/secret@bucket/a.tar", "s3://bucket/a.tar"),
        ("http://host/a?name='b' http://c\n&sig=x", "http://host/a"),
        ("https://host:80/a@b.tar", None),
        ("http://[::1]:80/a@b.tar", None),
        ("http://host/a.tar#what?", None),
        ("/data/me:x@host/a.jpg?width=9", None),
    ],
)
def test_what_is_shown(text, expected):
    assert shown(text) == (expected or text)


@pytest.fixture(params=FORMS)
def url(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(0).save("good.jpg")
    images = [{"id": 1, "file_name": "good.jpg", "width": 40, "height": 30}]
    Path("coco.json").write_text(
        json.dumps({"images": images, "annotations": [], "categories": []})
    )
    return FORMS[request.param]


def assert_discreet(*actions):
    """Each gives a result, an error or warnings. One of them has to name the URL's host."""
    said = []
    for action in actions:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                said.append(repr(action()))
            except (OSError, ValueError) as error:
                said += [*traceback.format_exception(error), repr(error), repr(vars(error))]
        said += [str(one.message) for one in caught]
    assert SECRET not in "\n".join(said) and "127.0.0.1" in "\n".join(said)


def assert_loads_discreetly(make, device, **options):
    def skipping():
        loader = td.DataLoader(make(), 1, device=device, on_error="skip", **options)
        states = [loader.state_dict() for _ in loader]
        return states, loader.stats(), loader.explain(), loader.dataset

    def raising():
        return len(list(td.DataLoader(make(), 1, device=device, **options)))

    assert_discreet(make, skipping, raising, lambda: make()[len(make()) - 1])


IMAGES = {
    "list": lambda url: td.datasets.ImageList(["good.jpg", url], transform=small()),
    "upright": lambda url: td.datasets.ImageList(
        ["good.jpg", url], None, small(), exif_transpose=True
    ),
    "root": lambda url: td.datasets.ImageList(["good.jpg"], transform=small(), root=url),
    "folder": td.datasets.ImageFolder,
    "coco root": lambda url: td.datasets.CocoDetection(url, "coco.json"),
    "coco file": lambda url: td.datasets.CocoDetection(".", url),
    "lmdb": td.datasets.Lmdb,
    "own": lambda url: Deferring(["good.jpg", url], small()),
}


@pytest.mark.parametrize("make", IMAGES.values(), ids=IMAGES)
def test_datasets_of_images(url, device, make):
    assert_loads_discreetly(lambda: make(url), device)


@pytest.mark.parametrize("url", ["plain"], indirect=True)
@pytest.mark.parametrize("options", [{"num_workers": 1}, {"cache": "ram", "cache_bytes": 1 << 20}])
def test_with_workers_or_a_cache(url, device, options):
    assert_loads_discreetly(lambda: IMAGES["list"](url), device, **options)


def test_a_dataset_of_torchvisions(url, device):
    Path("cat").mkdir()
    picture(0).save("cat/a.jpg")
    dataset = torchvision.datasets.ImageFolder(".", small())
    dataset.samples.append((url, 0))
    loader = td.DataLoader(dataset, 2, device=device, on_error="skip")
    assert_discreet(lambda: list(td.DataLoader(dataset, 2, device=device)), loader.explain)
    assert_discreet(lambda: (len(list(loader)), loader.stats()))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_datasets_of_videos(url, made, on_error):
    paths, rows = [made("mpeg4.avi"), url], [(made("mpeg4.avi"), 0, 1, "a"), (url, 0, 1, "b")]
    for make in (
        lambda: td.datasets.VideoFolder(url, 2, on_error=on_error),
        lambda: td.datasets.VideoFolder(paths, 2, 9, labels=[0, 1], on_error=on_error),
        lambda: td.datasets.VideoFolder(paths[:1], 2, 9, labels=td.labels.segments(rows)),
        lambda: td.datasets.VideoFolder(paths[:1], 2, 9, labels={paths[0]: 0, url: 1}),
        lambda: td.datasets.FrameFolder(url, 1, on_error=on_error),
        lambda: td.datasets.FrameFolder([".", url], 1, labels=[0, 1], on_error=on_error),
    ):
        assert_loads_discreetly(make, "cpu")


@pytest.mark.parametrize(
    "use",
    [
        td.EncodedImage,
        td.EncodedMask,
        td.Video,
        td.draw_labels,
        lambda url: td.EncodedImage(url).size,
        lambda url: td.EncodedImage(url).decode(),
        lambda url: td.EncodedImage({"bytes": b"bad", "path": url}).decode(),
        lambda url: td.EncodedMask(url).decode(),
        lambda url: td.EncodedClip(url, [0]),
        lambda url: td.EncodedClip(url, [-1]),
        lambda url: td.EncodedClip(url, [0]).decode(),
        lambda url: td.ops.decode_image(["good.jpg", url], "cpu"),
        lambda url: td.ops.decode_jpeg(["good.jpg", url], "cpu"),
        lambda url: td.datasets.WebDataset(["good.jpg", f"/{url}"]),
        lambda url: td.datasets.TFRecords(["good.jpg", f"/{url}"]),
        lambda url: td.labels.segments([("a", 0, 1, "b")], classes=url),
        lambda url: td.labels.segments([(url, 0, "soon", "b")]),
        lambda url: stalled_read([str(url)], 1),
    ],
)
def test_single_files(url, use):
    assert_discreet(lambda: use(url))


def test_a_single_path_in_place_of_a_list(url):
    with pytest.raises(TypeError, match=r"127\.0\.0\.1") as raised:
        td.datasets.ImageList(url)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("name", sorted(set(td.labels.__all__) - {"segments", "to_segments"}))
def test_readers_of_labels(url, name):
    read = getattr(td.labels, name)
    more = {"mmaction": ["video"], "segment_files": ["seconds"]}.get(name, [])
    assert_discreet(lambda: read(url, *more))
    for option in {"classes", "excluded", "verb_classes"} & set(inspect.signature(read).parameters):
        assert_discreet(lambda: read(url, *more), lambda: read(".", *more, **{option: url}))  # noqa: B023


@pytest.mark.parametrize("row", ["{url},0,1,a", "{url},0,soon,a", "{url},0,1,a,b,c", "{url},2,1,a"])
def test_a_table_that_names_videos_by_url(url, made, row):
    Path("a.csv").write_text(f"video,start,end,label\nmpeg4,0,1,a\n{row.format(url=url)}\n")
    assert_discreet(
        lambda: td.datasets.VideoFolder([made("mpeg4.avi")], 2, labels=td.labels.table("a.csv")),
        lambda: shown(str(url)),
    )


def test_a_missing_url_says_that_it_is_not_fetched(url):
    with pytest.raises(td.DecodeError, match="Only shards and Hugging Face cells are fetched"):
        td.EncodedImage(url).decode()


def test_a_local_file_that_is_named_like_a_url_is_read(url):
    (path := Path(url)).parent.mkdir(parents=True)
    picture(0).save(path, "PNG")
    assert td.EncodedImage(path).decode().tobytes() == picture(0).tobytes()


def test_a_loader_of_ones_own_gets_the_whole_url(url):
    dataset = td.datasets.ImageList([url])
    dataset.loader = lambda path: torch.tensor(list(path.encode()))
    assert bytes(dataset[0][0].tolist()).decode() == str(url)


@pytest.mark.parametrize("host", ["http://host", "http://host:80", "https://host:80/a.tar"])
@pytest.mark.parametrize("query", ["to=a@b&sig=secret", "to=a:b@c&sig=secret"])
def test_an_at_sign_in_a_query_is_not_taken_for_the_end_of_a_password(host, query):
    assert str(td.DecodeError(f"{host}?{query}", "it is empty").path) == host
