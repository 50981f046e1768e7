"""A cut, a lost packet, a splice or a change of format costs only the frames that it touches."""

import shutil
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import torchdali as td
from tests import emulation, videos
from tests.helpers import load_all
from tests.media.video import recordings
from tests.media.video.recordings import TS_PACKET, packets_in, played, without_bytes
from torchdali.datasets import VideoFolder
from torchdali.media.video import indexer, pyav
from torchdali.media.video.index import Oddity, plan

pytestmark = pytest.mark.filterwarnings("ignore:.*damaged or cut short")
X265 = videos.KINDS["hevc-open-gop.mp4"]
FINE = {
    "h264": {"x264-params": "scenecut=0:b-adapt=0:bframes=2:qp=4"},
    "h264-open": {"x264-params": "scenecut=0:b-adapt=0:bframes=3:open-gop=1:qp=4"},
    "hevc": {**X265, "x265-params": X265["x265-params"] + ":qp=4"},
    "mpeg2": {"codec": "mpeg2video", "bf": "2", "b": "8M", "qmax": "2"},
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Gives the path of "codec.container", with pictures of several transport packets."""
    folder = tmp_path_factory.mktemp("whole")

    def path_of(name):
        if not (folder / name).exists():
            videos.write(folder / name, **FINE[name.partition(".")[0]])
        return str(folder / name)

    return path_of


def usable(path):
    """By number, the planes of each frame that loads on its own."""
    video, found = indexer.index(path), {}
    for number in range(len(video.ticks)):
        planes = np.empty((1, video.format.nbytes), np.uint8)
        try:
            pyav.decode(*plan(video, np.array([number])), planes)
            found[number] = planes.tobytes()
        except td.DecodeError:
            assert number in video.lost_frames
    return len(video.ticks), found


def compare(path, *originals):
    """Asserts that each frame is the sequential one, and undamaged. Gives the count that load."""
    frames = [videos.planes_of(frame).tobytes() for frame in played(path)]
    clean = {videos.planes_of(frame).tobytes() for one in originals for frame in played(one)}
    count, found = usable(path)
    assert count == len(frames)
    assert [number for number, own in found.items() if own != frames[number]] == []
    assert [number for number, own in found.items() if own not in clean] == []
    return len(found)


CUT = [f"{codec}.ts" for codec in FINE] + ["h264.h264", "hevc.hevc", "mpeg2.mpg", "h264.mkv"]


@pytest.mark.parametrize("name", [*CUT, "fragments.mp4", "mpeg4.avi", "variable-rate.webm"])
@pytest.mark.parametrize("last", [24, 26, 29])
def test_a_cut_costs_the_picture_that_it_goes_through(tmp_path, whole, made, name, last):
    source = whole(name) if name in CUT else made(name)
    data, packet = Path(source).read_bytes(), packets_in(source)[last]
    middle = bytes(packet)[packet.size // 2 :]
    start = packet.pos or 0
    found = (data.find(middle[at : at + 8], start) for at in range(0, 40, 8))
    end = next(at for at in found if at > 0)
    assert last <= compare(without_bytes(source, tmp_path / name, end), source) <= last + 1


@pytest.mark.parametrize(("codec", "pixels"), [("gif", "rgb8"), ("mjpeg", "yuvj420p")])
def test_a_cut_picture_that_no_decoder_notices(tmp_path, codec, pixels):
    source = videos.write(tmp_path / f"whole.{codec}", codec, pixels=pixels, ticks=range(6))
    assert not indexer.index(source).oddities
    path = without_bytes(source, tmp_path / f"cut.{codec}", -100)
    assert indexer.index(path).lost_frames.tolist() == [5]
    assert torch.equal(*(td.EncodedClip(one, range(5)).decode() for one in (path, source)))


@hypothesis.settings(max_examples=16)
@hypothesis.given(codec=st.sampled_from(list(FINE)), place=st.floats(0.1, 0.95))
def test_a_lost_transport_packet_costs_one_group_at_most(tmp_path_factory, whole, codec, place):
    source = whole(f"{codec}.ts")
    at = int(Path(source).stat().st_size * place) // TS_PACKET * TS_PACKET
    path = without_bytes(source, tmp_path_factory.mktemp("lost") / "a.ts", at, at + TS_PACKET)
    # The leading pictures of the next group go too, and so may the picture before a keyframe.
    assert compare(path, source) >= 40 - 12 - 5


@pytest.mark.parametrize(
    ("codec", "packet", "lost"),
    [("h264", 12, range(12, 24)), ("h264", 15, [14]), ("h264", 19, range(19, 24))],
    ids=["keyframe", "unreferenced", "reference"],
)
def test_the_clips_that_a_lost_packet_costs(tmp_path, whole, device, codec, packet, lost):
    source = whole(f"{codec}.ts")
    at = packets_in(source)[packet].pos + TS_PACKET
    path = without_bytes(source, tmp_path / "a.ts", at, at + TS_PACKET)
    with pytest.warns(UserWarning, match=r"^videos are damaged.*a\.ts \(some of its"):
        dataset = VideoFolder([path], 1, on_error="raise")
    clips, loader = load_all(dataset, device, batch_size=40, on_error="skip", max_bad_share=1.0)
    assert [one["index"] for one in loader.stats()["bad_samples"]] == list(lost)
    expected = td.EncodedClip(source, sorted({*range(40)} - {*lost})).decode()
    assert torch.equal(torch.cat(clips), expected)
    assert loader.stats()["decoded"].get("nvdec", 0) == 0
    with pytest.raises(td.DecodeError, match=rf"frame {lost[0]} is damaged, or is predicted from"):
        dataset[lost[0]]


def test_a_batch_of_lost_frames_alone(tmp_path, whole, device):
    at = packets_in(source := whole("h264.ts"))[12].pos + TS_PACKET
    path = without_bytes(source, tmp_path / "a.ts", at, at + TS_PACKET)
    with pytest.raises(td.DecodeError, match="frame 13 is damaged"):
        td.GpuCollate(device=device)([td.EncodedClip(path, [13])])


@pytest.mark.parametrize("codec", ["h264", "h264-open", "hevc"])
@pytest.mark.parametrize("joint", ["keyframe", "earlier keyframe", "reference left out"])
def test_frames_after_a_splice_have_their_sequential_numbers(tmp_path, whole, codec, joint):
    source = whole(f"{codec}.mp4")
    keys = [at for at, one in enumerate(packets_in(source)) if one.is_keyframe]
    stop, start = {
        "keyframe": (keys[1], keys[2]),
        "earlier keyframe": (keys[2], keys[1]),
        "reference left out": (keys[1] + 4, keys[1] + 9),
    }[joint]
    parts = (source, slice(stop)), (source, slice(start, 40))
    path = recordings.spliced(tmp_path / "a.mkv", *parts)
    assert compare(path, source) >= max(len(played(path)) - 12, stop - 1)
    is_clean = codec == "h264" and joint != "reference left out"
    assert bool(indexer.index(path).oddities) != is_clean


BT709 = {"colour": {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1}}
FULL_601 = {"colour": {"colorspace": 5, "color_range": 2, "color_primaries": 5, "color_trc": 6}}
CHANGES = {
    "larger": ({}, {"size": (320, 288)}),
    "smaller": (X265 | {"size": (320, 288)}, X265),
    "colours": (BT709, FULL_601),
    "depth": ({}, {"pixels": "yuv420p10le"}),
    "all": (BT709, FULL_601 | {"size": (96, 80), "pixels": "yuv444p"}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("way", ["cat", "one clock"])
def test_a_change_of_format_midway(tmp_path, device, change, way):
    settings = [{**one, "ticks": range(14)} for one in CHANGES[change]]
    parts = [videos.write(tmp_path / f"{at}.ts", **one) for at, one in enumerate(settings)]
    path = tmp_path / "joined.ts"
    if way == "cat":
        path.write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    else:
        recordings.spliced(path, *((part, slice(None)) for part in parts))
    dataset = VideoFolder([path], 4, on_error="raise")
    clips, loader = load_all(dataset, device, shuffle=False)
    ours, first = torch.cat(clips), td.EncodedClip(parts[0], range(14)).decode()
    assert torch.equal(ours[:14], first) and videos.numbers_shown(ours[14:]) == list(range(14))
    second = td.EncodedClip(parts[1], range(14)).decode()
    if second.shape == first.shape:
        assert torch.equal(ours[14:], second)
    resized = torch.nn.functional.interpolate(second.float(), first.shape[2:], mode="bilinear")
    assert (ours[14:] - resized).abs().mean() < 2.5
    assert loader.stats()["decoded"].get("nvdec", 0) == 0
    if way == "cat":
        np.testing.assert_allclose(dataset.timestamps(0), np.arange(28) / 25, atol=1e-9)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9", "libsvtav1"])
def test_a_call_whose_size_changes(tmp_path, codec):
    sizes = (160, 144), (96, 80), (192, 160)
    parts = [videos.write(tmp_path / f"{w}.webm", codec, (w, h), ticks=range(5)) for w, h in sizes]
    path = recordings.spliced(tmp_path / "a.webm", *((part, slice(None)) for part in parts))
    clip = td.EncodedClip(path, [14, 2, 7]).decode()
    assert clip.shape == (3, 3, 144, 160) and videos.numbers_shown(clip) == [4, 2, 2]
    assert indexer.index(path).oddities == Oddity.CHANGING


@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "libx264"), (".mpg", "mpeg2video")])
def test_files_joined_end_to_end(tmp_path, suffix, codec):
    settings = {"codec": codec, "bf": "2", "b": "1M"}
    path = recordings.end_to_end(tmp_path / f"a{suffix}", suffix, settings, settings, settings)
    assert compare(path, path) == 120
    np.testing.assert_allclose(indexer.index(path).timestamps, np.arange(120) / 25, atol=1e-9)


def test_masks_are_never_scaled(tmp_path, made):
    (tmp_path / "masks").mkdir()
    sizes = {"ticks": range(20)}, {"ticks": range(20), "size": (64, 64)}
    recordings.end_to_end(tmp_path / "a.ts", ".ts", *sizes)
    shutil.move(tmp_path / "a.ts", tmp_path / "masks/b-frames.ts")
    with pytest.raises(td.AnnotationError, match="its size or colour format changes"):
        masks = td.labels.masks(tmp_path / "masks", palette=[0, 255])
        VideoFolder([made("b-frames.mp4")], labels=masks)[0]


def test_a_huge_gap_is_refused_with_fps_alone(tmp_path, made):
    path = videos.write(tmp_path / "gap.mkv", ticks=[*range(5), 2 * 10**9], bf="0")
    with pytest.raises(td.DecodeError, match=r"its 6 frames last 80,000,000 s .* at fps=30"):
        VideoFolder([path], fps=30, on_error="raise")
    with pytest.warns(UserWarning, match="1 of 2 videos cannot be read"):
        assert len(VideoFolder([path, made("b-frames.mp4")], 8, fps=25)) == 1 + 5
    assert videos.numbers_shown(VideoFolder([path], 6)[0][0]) == list(range(6))


@pytest.mark.filterwarnings("error")
def test_monochrome_is_not_tried_on_nvdec(tmp_path, host_gpu, monkeypatch):
    emulation.emulate(monkeypatch, host_gpu)
    path = videos.write(tmp_path / f"{emulation.HostNvdec.FAILS}.mp4", pixels="gray")
    (clip,), loader = load_all(VideoFolder([path], 2, sampling="uniform"), "cuda")
    assert videos.numbers_shown(clip) == [19, 20] and loader.stats()["decoded"]["cpu"] == 1
