"""Videos that are members of a tar file, or bytes, against a sequential decode of the file."""

import http.server
import io
import os
import pickle
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import torchdali as td
from tests import videos
from tests.helpers import Deferring, as_is, load_all
from tests.media.video.test_exactness import EVERY, REAL, choices
from torchdali.io.member import Member
from torchdali.media.video import pyav
from torchdali.media.video.clip import EncodedClip
from torchdali.media.video.index import plan
from torchdali.media.video.index_store import packed_index
from torchdali.media.video.lone_videos import video_at, video_of

FORMS = ["member", "bytes"]


def in_tar(shard, paths):
    with tarfile.open(shard, "w", dereference=True) as tar:
        for number, path in enumerate(paths):
            tar.add(path, str(number))
    with tarfile.open(shard) as tar:
        return [Member(str(shard), one.offset_data, one.size) for one in tar]


def sources(form, folder, paths):
    members = in_tar(folder / "shard.tar", paths)
    return members if form == "member" else [Path(path).read_bytes() for path in paths]


def clip_of(source, frames=(0,), name="clip.mp4"):
    return EncodedClip.of_video(video_of(source, name), frames, "TCHW")


@pytest.mark.parametrize("name", [name for name in EVERY if name != "cursed-vfr.mp4"])
def test_every_container_gives_the_planes_of_a_sequential_decode(request, made, tmp_path, name):
    path = str(request.getfixturevalue("data") / "videos" / name) if name in REAL else made(name)
    _, member, _ = in_tar(tmp_path / "shard.tar", [made("tiny.mp4"), path, made("tiny.mp4")])
    frames, of_file = videos.sequential(path), video_at(path)
    for video in (video_of(member, name), video_of(Path(path).read_bytes(), "no extension")):
        video.stamp, stamp = of_file.stamp, video.stamp
        assert packed_index(video) == packed_index(of_file)
        video.stamp = stamp
        for run in plan(video, choices(len(frames))[-1]):
            planes = np.empty((len(run.frames), video.format.nbytes), np.uint8)
            pyav.decode(run, planes)
            for number, own in zip(run.frames, planes, strict=True):
                frame = frames[number]
                rgb = name == "rgb.mov"
                expected = frame.to_ndarray().ravel() if rgb else videos.planes_of(frame)
                assert np.array_equal(own, expected), number


@pytest.mark.parametrize("form", FORMS)
def test_real_videos_through_the_loader(data, tmp_path, device, form):
    names = ["nasa_13013.mp4", "hmdb51_golf.avi", "roadtrip-vp92-10bit.webm"]
    paths = [data / "videos" / name for name in names]
    dataset = Deferring(sources(form, tmp_path, paths), None, lambda one: clip_of(one, [9, 2]))
    clips, loader = load_all(dataset, device)
    for clip, path in zip(clips, paths, strict=True):
        assert torch.equal(clip, td.defer(None)(td.EncodedClip(path, [9, 2])))
    assert device == "cpu" or loader.stats()["decoded"]["nvdec"] == 2


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_videos_of_one_name_stay_apart(made, tmp_path, device, form, workers):
    paths = [made(name) for name in ("b-frames.mp4", "edit-list.mp4", "b-frames.ts", "mpeg4.avi")]
    dataset = Deferring(sources(form, tmp_path, paths), None, lambda one: clip_of(one, [30, 1]))
    clips, _ = load_all(dataset, device, num_workers=workers)
    assert list(map(videos.numbers_shown, clips)) == [[30, 1], [35, 6], [30, 1], [30, 1]]


def test_bytes_travel_once_and_out_of_band(made):
    data, buffers = Path(made("b-frames.mp4")).read_bytes(), []
    video = video_of(data, "a")
    clips = [EncodedClip.of_video(video, [number], "TCHW") for number in (3, 20)]
    pickled = pickle.dumps(clips, 5, buffer_callback=buffers.append)
    assert len(pickled) < 3000 and [bytes(one) for one in buffers].count(data) == 1
    back = pickle.loads(pickled, buffers=buffers)
    assert [videos.numbers_shown(one.decode()) for one in back] == [[3], [20]]


def test_encoded_clip_takes_bytes(made, device):
    data = Path(path := made("b-frames.mkv")).read_bytes()
    given = data, bytearray(data), io.BytesIO(data), np.frombuffer(data, "u1"), os.fsencode(path)
    dataset = Deferring([td.EncodedClip(one, [17, 4]) for one in given], None, as_is)
    assert list(map(videos.numbers_shown, load_all(dataset, device)[0])) == [[17, 4]] * 5
    with pytest.raises(td.DecodeError, match=r"<8 bytes> .*: it is damaged, or no video"):
        load_all(Deferring([td.EncodedClip(b"no video", [0])], None, as_is), device)


def test_a_members_index_is_kept_until_its_shard_changes(made, tmp_path):
    (member,) = in_tar(tmp_path / "shard.tar", [made("b-frames.mp4")])
    clip = clip_of(member)
    assert video_of(member, "clip.mp4") is clip.video
    os.utime(member.path, ns=(0, 0))
    assert video_of(member, "clip.mp4") is not clip.video
    with pytest.raises(td.DecodeError, match=r"clip\.mp4: the file has changed"):
        clip.decode()


def test_errors_go_by_the_given_name(made, tmp_path):
    (member,) = in_tar(tmp_path / "shard.tar", [made("b-frames.mkv")])
    for source, cause in [
        (b"", "the file is empty"),
        (member._replace(size=0), "the file is empty"),
        (member._replace(size=10**9), "its shard ends after"),
        (member._replace(path=str(tmp_path / "gone")), "the file is missing"),
        (str(tmp_path), "it is not a regular file"),
    ]:
        with pytest.raises(td.DecodeError, match=f"^shard/x: {cause}"):
            video_of(source, "shard/x")
    for source in (member._replace(size=member.size // 2), member.read()[: member.size // 2]):
        with pytest.warns(UserWarning, match=r"^shard/x is damaged or cut short \(the file ends"):
            assert 10 < len(video_of(source, "shard/x").ticks) < 30


@pytest.fixture
def server():
    """Its address, and the paths that are requested."""
    requested = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as own:
        thread = threading.Thread(target=own.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{own.server_port}", requested
        own.shutdown()
        thread.join()


@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8", "a.ffconcat", "a%d.png"])
def test_a_playlist_reaches_nothing(made, tmp_path, monkeypatch, server, name):
    address, requested = server
    monkeypatch.chdir(tmp_path)
    Path("other.ts").write_bytes(Path(made("b-frames.ts")).read_bytes())
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
    texts = [playlist.format(one) for one in (f"{address}/a.ts", tmp_path / "other.ts", "other.ts")]
    for text in [*texts, "ffconcat version 1.0\nfile other.ts\n"]:
        Path(name).write_text(text)
        for source in (name, text.encode(), *in_tar(tmp_path / "shard.tar", [name])):
            with pytest.raises(td.DecodeError, match="damaged, or no video"):
                video_of(source, name)
    assert not requested
