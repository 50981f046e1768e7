import copy
import io
import os
import pickle
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

import torchdali as td
from tests import videos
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
from tests.helpers import assert_same, encode, picture, pillow_pixels
from torchdali.datasets import WebDataset
from torchdali.datasets.shards import patterns


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_gives_what_the_webdataset_library_writes(tmp_path, suffix):
    import webdataset

    samples = [
        {
            "__key__": f"part.{number % 2}/é{number}",
            "png" if number % 3 else "jpg": encode(
                picture(number), "PNG" if number % 3 else "JPEG"
            ),
            "cls": number - 2,
            "txt": f"caption ü{number}",
            "json": {"boxes": [[number, 1]]},
            "depth.npy": np.arange(number, dtype=np.float32),
            "bin": bytes([number]),
            "pyd": {"never": "loaded"},
        }
        for number in range(11)
    ]
    with webdataset.ShardWriter(f"{tmp_path}/%02d.{suffix}", maxcount=4, verbose=0) as writer:
        for sample in samples:
            writer.write(sample)
    names = "cls", "txt", "json", "bin", "depth.npy", "__key__", "__url__"
    dataset = WebDataset(f"{tmp_path}/{{00..02}}.{suffix}", pil_to_tensor, target=names)
    found = sorted(dataset, key=lambda sample: sample[1][0])
    for number, (sample, (image, target)) in enumerate(zip(samples, found, strict=True)):
        assert_same(image, pillow_pixels(sample.get("png") or sample["jpg"]))
        assert target[:4] == tuple(sample[name] for name in names[:4])
        np.testing.assert_array_equal(target[4], sample["depth.npy"], strict=True)
        assert target[5:] == (sample["__key__"], f"{tmp_path}/{number // 4:02}.{suffix}")


@pytest.mark.parametrize("format", ["gnu", "pax", "ustar"])
def test_reads_gnu_tar(tmp_path, format):
    deep = Path("d" * 70, "e" * 60)
    (folder := tmp_path / "files" / deep).mkdir(parents=True)
    for name, data in [*members_of(range(3)), ("._0001.jpg", b"x"), ("README", b"text")]:
        (folder / name.replace("0002.jpg", "0002.JPG")).write_bytes(data)
    command = ["tar", f"--format={format}", "--sort=name", "-cf", tmp_path / "one.tar"]
    subprocess.run([*command, "-C", tmp_path / "files", "."], check=True)
    dataset = WebDataset(tmp_path / "one.tar", pil_to_tensor, target=["cls", "__key__"])
    assert targets(dataset) == [(number, f"{deep}/{number:04}") for number in range(3)]
    assert_same([image for image, _ in dataset], [pillow_pixels(jpeg(one)) for one in range(3)])


@given(
    st.lists(st.text("aé/ _-", min_size=1, max_size=150), min_size=1, max_size=5),
    st.lists(st.integers(0, 1100), min_size=5, max_size=5),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.sampled_from(["w", "w:gz"]),
)
def test_any_names_and_sizes(tmp_path_factory, stems, sizes, format, mode):
    written = [
        (f"{stem}{number}", bytes([number]) * size)
        for number, (stem, size) in enumerate(zip(stems, sizes, strict=False))
    ]
    members = [(f"{key}.{kind}", data) for key, data in written for kind in ("jpg", "bin")]
    shard = write_tar(tmp_path_factory.mktemp("any") / "a.tar", members, mode, format=format)
    assert targets(WebDataset(shard, target=["__key__", "bin"])) == written


def test_the_first_alternative_that_a_sample_has_is_taken(tmp_path):
    members = [("a.png", jpeg(0)), ("a.jpg", jpeg(1)), ("a.cls", b"1"), ("a.id", b" 2\n")]
    shard = write_tar(tmp_path / "a.tar", [*members, ("b.jpg", jpeg(2)), ("b.cls", b"3")])
    dataset = WebDataset(shard, pil_to_tensor, str, image="png;jpg", target="id;cls")
    for samples in list(dataset), list(dataset.indexed()):
        assert [target for _, target in samples] == ["2", "3"]
        assert_same([image for image, _ in samples], [pillow_pixels(jpeg(n)) for n in (0, 2)])


def test_exif_orientation_is_applied_on_request(tmp_path):
    (exif := Image.Exif())[0x112] = 6
    shard = write_tar(tmp_path / "a.tar", [("a.jpg", encode(picture(0), exif=exif))])
    for upright, size in (False, (40, 30)), (True, (30, 40)):
        dataset = WebDataset(shard, target="__key__", exif_transpose=upright)
        assert next(iter(dataset))[0].size == dataset.indexed()[0][0].size == size


def test_paths_globs_braces_and_lists(shards, tmp_path):
    folder = tmp_path / "shards"
    for named in (
        shards,
        map(Path, shards),
        folder / "*.tar",
        f"{tmp_path}/**/0??.tar",
        f"file://{folder}/{{000..003}}.tar",
        [f"{folder}/00{{0,1}}.tar", f"{folder}/00[23].tar"],
    ):
        assert targets(WebDataset(named)) == list(range(23))


@given(st.integers(0, 120), st.integers(0, 120), st.sampled_from([0, 3, 5]))
def test_braces_expand_as_in_webdataset(first, last, width):
    from braceexpand import braceexpand

    pattern = f"s3://b/{{train,val,}}-{{{first:0{width}}..{last:0{width}}}}.tar"
    assert patterns.patterns_of(pattern) == list(braceexpand(pattern))


@pytest.mark.parametrize(
    "text",
    [
        "a{0..1}.tar::b{0..1}.tar",
        "s3://a/{0..1}.tar::https://b/0.tar?sig=x::gs://c/0.tar::d.tar",
        "${DATA}/{a,b{08..10},{c,d}e}.tar",
        "{0..10..5}-{a..c}-{9..3..3}-{x}.tar",
        "https://a/get?split={train,val}&shard={0..2}",
    ],
)
def test_names_expand_as_in_webdataset(text, monkeypatch):
    from webdataset.shardlists import expand_urls

    monkeypatch.setenv("WDS_DATA", "s3://bucket")
    assert patterns.patterns_of(text) == expand_urls(text)


def test_commas_in_the_query_of_a_listed_url_name_no_further_shards():
    from webdataset.shardlists import SimpleShardList

    signed = ["https://a/0.tar?sig={a,b}", 'https://a/1.tar?policy={"from":1,"to":{"x":2,"y":3}}']
    assert patterns.patterns_of(signed) == SimpleShardList(signed).urls == signed
    assert patterns.patterns_of(["https://a/{b,c}?part={0..1}&sig={x,y}"]) == [
        f"https://a/{name}?part={part}&sig={{x,y}}" for name in "bc" for part in "01"
    ]


def test_chains_addresses_and_files_keep_their_two_colons(tmp_path):
    (file := tmp_path / "a::b.tar").touch()
    for text in "zip://a.tar::s3://b/c.zip", "http://[::1]:80/a.tar", str(file):
        assert patterns.patterns_of(text) == [text]
    signed = ["http://a/0.tar?sig=x::y", "http://a/1.tar"]
    assert patterns.patterns_of("::".join(signed)) == signed
    assert patterns.patterns_of("zip://a::b.zip::file:c.tar") == ["zip://a::b.zip", "c.tar"]


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_compressions_and_metadata_are_as_in_webdataset(tmp_path, mode):
    from webdataset.tariterators import group_by_keys, tar_file_expander

    members = [("__meta__/a.json", b"{}"), *members_of(range(5)), ("__b.c__", b"")]
    with open(shard := write_tar(tmp_path / "a.tar", members, mode), "rb") as file:
        samples = group_by_keys(tar_file_expander([{"url": shard, "stream": file}]))
        expected = [int(sample["cls"]) for sample in samples]
    assert flat(batches(WebDataset(shard), size=2, reopen=True)) == expected == list(range(5))
    if mode != "w":
        data = Path(shard).read_bytes()
        Path(shard).write_bytes(data[:-20])
        assert "stream" in targets(WebDataset(shard))[-1].cause


@pytest.mark.parametrize(
    ("named", "options", "kind", "message"),
    [
        ("pipe:touch ran", {}, ValueError, "runs none"),
        ("absent-{0..1}.tar", {}, FileNotFoundError, "no shard absent-0.tar"),
        ("*.zip", {}, FileNotFoundError, r"no shard \*.zip"),
        ("shards", {}, ValueError, "not a regular file"),
        ("${NO_SUCH}/a.tar", {}, ValueError, "WDS_NO_SUCH"),
        ("{a," * 600 + "}" * 600, {}, ValueError, "nested over 20"),
        ("{0..999999999999}", {}, ValueError, "limit of 1,000,000"),
        ([], {}, ValueError, "empty"),
        ("{0..99999}{0..99999}", {}, ValueError, "limit of 1,000,000"),
        (None, {"target": "pyd"}, ValueError, "pickles"),
        (None, {"target": ["cls", "npy;mask.PTH"]}, ValueError, "pickles"),
        (None, {"target": None}, TypeError, "__key__"),
        (None, {"target": "txt"}, ValueError, "member txt. They have: cls, jpg"),
        (None, {"video": "mp4"}, ValueError, "member mp4. They have: cls, jpg"),
        (None, {"clip_len": 8}, ValueError, "for videos"),
        (None, {"video": "mp4", "sampling": "sliding"}, ValueError, "sampling must be"),
        (None, {"shuffle": 1000}, ValueError, "shuffle must be"),
        (None, {"shuffle_window": 10}, ValueError, "without shuffle=True"),
        (None, {"exact": True, "epoch_size": 5}, ValueError, "leave epoch_size out"),
        (None, {"epoch_size": 0}, ValueError, "epoch_size must be"),
        (None, {"transform": "crop"}, TypeError, "callable"),
    ],
)
def test_refusals(shards, tmp_path, monkeypatch, named, options, kind, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind, match=message):
        WebDataset(shards if named is None else named, **options)
    assert os.listdir() == ["shards"]


def test_copies_are_independent(shards):
    dataset = WebDataset(shards, shuffle=True)
    dataset.set_epoch(3)
    order = targets(dataset)
    for other in pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset):
        assert targets(other) == order
        other.set_epoch(4)
        assert targets(other) != order == targets(dataset)
    copy.copy(dataset).transform = pil_to_tensor
    assert dataset.transform is None


def test_indexed_is_a_sequence_in_the_shards_order(shards):
    dataset = WebDataset(shards, pil_to_tensor, shuffle=True).indexed()
    assert len(dataset) == 23 and dataset[-1][1] == 22
    assert_same(list(dataset), [(pillow_pixels(jpeg(number)), number) for number in range(23)])
    with pytest.raises(IndexError, match="outside a dataset of 23"):
        dataset[-24]


def test_gzipped_shards_have_no_index_and_no_length(tmp_path):
    dataset = WebDataset(write_shards(tmp_path, [2, 2], "w:gz"))
    with pytest.raises(ValueError, match="uncompressed"):
        dataset.indexed()
    with pytest.raises(TypeError, match="epoch_size"):
        len(dataset)
    assert dataset and len(list(dataset)) == 4


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("sampling", ["uniform", "segments"])
def test_clips_are_those_of_video_folder(tmp_path, made, mode, sampling):
    paths = [made("b-frames.mp4"), made("b-frames.mkv")]
    members = [(f"{at}{path[-4:]}", Path(path).read_bytes()) for at, path in enumerate(paths)]
    shard = write_tar(tmp_path / "videos.tar", [*members, ("2.mp4", b"no video")], mode)
    options = {"clip_len": 4, "stride": 3, "sampling": sampling, "layout": "CTHW"}
    samples = iter(WebDataset(shard, video="mp4;mkv", target="__key__", **options))
    for clip, _ in td.datasets.VideoFolder(paths, **options):
        assert_same(next(samples)[0], clip)
    assert [error.path for error in outcomes(samples)] == [f"{shard}#2"]


def test_random_clips_move(tmp_path, made):
    shard = write_tar(tmp_path / "a.tar", [("a.mp4", Path(made("b-frames.mp4")).read_bytes())])
    options = {"clip_len": 3, "stride": 2, "sampling": "random"}
    dataset = WebDataset(shard, video="mp4", target="__key__", **options).indexed()
    torch.manual_seed(0)
    shown = [videos.numbers_shown(dataset[0][0]) for _ in range(6)]
    assert all(np.diff(frames).tolist() == [2, 2] for frames in shown)
    assert len({frames[0] for frames in shown}) > 2


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(file := io.BytesIO(), np.array([{}]), allow_pickle=True)
    shard = write_tar(tmp_path / "a.tar", [("a.jpg", jpeg(0)), ("a.npy", file.getvalue())])
    with pytest.raises(td.DecodeError, match="not a NumPy array without objects"):
        list(WebDataset(shard, target="npy"))
