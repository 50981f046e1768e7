"""Any clip, in any order, has the frames of a sequential PyAV decode."""

import ctypes
import shutil

import av
import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import torchdali as td
from tests import videos
from torchdali.cuda import nvdec
from torchdali.cuda.gate import Gate
from torchdali.cuda.gpu import gpu_for
from torchdali.media.video import demux, indexer, pyav
from torchdali.media.video.index import plan

REAL = """
av1_video.mkv bear-vp9-odd-dimensions.webm bt601_limited_range.mp4 cursed-vfr.mp4
decord_video_90.mov discard_first_keyframe.mp4 flipping_a_pancake.mkv h264_10bits.mp4
h265_10bits.mp4 h265_video.mp4 hmdb51_golf.avi hmdb51_shoot_bow.avi mmaction_demo.mp4
mmaction_test.avi mmaction_test.mp4 nasa_13013.mp4 nasa_13013_rotated.mp4
roadtrip-vp92-10bit.webm sample_fragmented.mp4 test_non_zero_start.mp4
testsrc2_odd_height_and_width_444.mp4
""".split()
# What NVDEC is never given, or cannot take on an H100.
NOT_FOR_NVDEC = """
av1_video.mkv bear-vp9-odd-dimensions.webm h264_10bits.mp4 h265_video.mp4 hmdb51_golf.avi
hmdb51_shoot_bow.avi mmaction_test.avi testsrc2_odd_height_and_width_444.mp4
mpeg4.avi dropped-frame.avi wrong-count.avi mpeg2.mpg mjpeg.avi rgb.mov odd.mp4 tiny.mp4
""".split()
EVERY = [*REAL, *videos.KINDS]


@pytest.fixture
def path(request, name, made):
    return str(request.getfixturevalue("data") / "videos" / name) if name in REAL else made(name)


def choices(count):
    """Every frame; a late one and then an early one; and some at random."""
    generator = np.random.default_rng(count)
    sparse = [np.unique(generator.integers(0, count, size)) for size in (1, 3, 8)]
    return [np.arange(count), np.array([count - 1]), np.array([0]), *sparse]


def assert_sequential(video, chosen):
    """Returns the number of packets that the frames took."""
    frames, packets = videos.sequential(video.path), 0
    for run in plan(video, np.unique(chosen)):
        planes = np.empty((len(run.frames), video.format.nbytes), np.uint8)
        packets += pyav.decode(run, planes)
        for number, own in zip(run.frames, planes, strict=True):
            assert np.array_equal(own, videos.planes_of(frames[number])), number
    return packets


def test_the_list_has_every_real_video(data):
    found = {path.name for path in (data / "videos").iterdir()}
    assert found - {"SOURCES.md", "sample_audio_only.mp4"} == set(REAL)


@pytest.mark.parametrize("name", [name for name in EVERY if name != "rgb.mov"])
def test_pyav_gives_the_planes_of_a_sequential_decode(path):
    frames, video = videos.sequential(path), indexer.index(path)
    assert len(video.ticks) == len(frames)
    if frames[0].pts is not None:
        times = np.sort([frame.time for frame in frames])
        np.testing.assert_allclose(video.timestamps, times - times[0], atol=1e-9)
    for chosen in choices(len(frames)):
        assert_sequential(video, chosen)


@pytest.mark.parametrize("name", ["open-gop.mp4", "b-frames.ts", "variable-rate.webm"])
def test_nvdec_is_given_the_demuxers_packets_and_a_place_for_each_wanted_frame(path):
    with av.open(path) as container:
        packets = [(bytes(one), one.pts) for one in container.demux(video=0) if one.size]
    video, times = indexer.index(path), sorted(pts for _, pts in packets)
    for run in (run for chosen in choices(len(times)) for run in plan(video, chosen)):
        read = [demux.read(video, stretch) for stretch in run.stretches]
        table = nvdec.packet_table(run, read, 4096)
        fed = [packets[number] for stretch in run.stretches for number in stretch.packets]
        given = [ctypes.string_at(int(one["data"]), int(one["size"])) for one in table]
        assert given == [data for data, _ in fed]
        places = {times[n]: 4096 + row * video.format.nbytes for row, n in enumerate(run.frames)}
        assert table["target"].tolist() == [places.get(pts, 0) for _, pts in fed]
        assert table["starts"].sum() == len(run.stretches)
        for row, (_, pts) in zip(table, fed, strict=True):
            if row["starts"]:
                start = pts
            assert row["frame"] == (-1 if pts < start else times.index(pts))
            assert row["lacks_past"] == (pts < start)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in EVERY if name not in NOT_FOR_NVDEC])
def test_nvdec_gives_the_planes_of_a_sequential_decode(path):
    engines = nvdec.choose(gpu_for(torch.device("cuda", 0)), "nvdec")
    frames, video = videos.sequential(path), indexer.index(path)
    form = video.format
    runs = [run for chosen in choices(len(frames)) for run in plan(video, chosen)]
    assert engines.takes(runs[0])
    for run in filter(engines.takes, runs):
        target = torch.full((len(run.frames), form.nbytes), 0xA5, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        engines.decode(run, target.data_ptr(), Gate())
        for number, own in zip(run.frames, target.cpu().numpy(), strict=True):
            samples = own.view(f"u{form.sample_bytes}") >> -form.depth % 8
            luma, chroma = np.split(samples, [form.width * form.height])
            planes = np.concatenate([luma, chroma[0::2], chroma[1::2]]).view(np.uint8)
            assert np.array_equal(planes, videos.planes_of(frames[number])), number


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["mmaction_test.mp4", "mmaction_demo.mp4", "flipping_a_pancake.mkv", "b-frames.mp4"]
)
def test_nvdec_gives_the_planes_of_nvidias_own_decoder(path):
    """PyNvVideoCodec drives the same engines, from the first packet to the last."""
    nvc = pytest.importorskip("PyNvVideoCodec")
    engines, video = nvdec.choose(gpu_for(torch.device("cuda", 0)), "nvdec"), indexer.index(path)
    packets = nvc.CreateDemuxer(path)
    theirs = nvc.CreateDecoder(codec=packets.GetNvCodecId(), usedevicememory=True)
    frames = [torch.from_dlpack(one).cpu() for packet in packets for one in theirs.Decode(packet)]
    assert len(frames) == len(video.ticks)
    for run in (run for chosen in choices(len(frames)) for run in plan(video, chosen)):
        ours = torch.empty(len(run.frames), *frames[0].shape, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        engines.decode(run, ours.data_ptr(), Gate())
        assert torch.equal(ours.cpu(), torch.stack([frames[number] for number in run.frames]))


@pytest.mark.parametrize("name", EVERY)
def test_rgb_is_close_to_pyavs_and_upright(path):
    frames = videos.sequential(path)
    chosen = [len(frames) - 1, 0, len(frames) // 2]
    ours = td.defer(None)(td.EncodedClip(path, chosen)).permute(0, 2, 3, 1).numpy()
    theirs = [frames[number].to_ndarray(format="rgb24") for number in chosen]
    upright = np.rot90(np.array(theirs), frames[0].rotation // 90, (1, 2))
    bound = 4 if frames[0].format.components[0].bits > 8 else 1.5
    assert np.abs(ours.astype(int) - upright).mean() <= bound


@pytest.mark.parametrize("decoder", ["auto", "cpu"])
@pytest.mark.parametrize("name", EVERY)
def test_the_kernel_gives_the_rgb_of_the_cpu(path, name, decoder, kernel_device):
    last = len(indexer.index(path).ticks) - 1
    clips = [td.EncodedClip(path, [last, 1, last]), td.EncodedClip(path, [last // 2, 0, 1])]
    if name == "cursed-vfr.mp4" and not torch.cuda.is_available():
        clips = [td.EncodedClip(path, [15])]  # four megapixels a frame
    collate = td.GpuCollate(device=kernel_device, decoder=decoder)
    assert torch.equal(collate(clips).cpu(), torch.stack(list(map(td.defer(None), clips))))
    if decoder == "cpu" or name not in (*NOT_FOR_NVDEC, "intra-refresh.mp4"):
        assert collate.stats()["decoded"]["cpu" if decoder == "cpu" else "nvdec"] == len(clips)


@pytest.mark.parametrize("name", videos.KINDS)
def test_frame_timestamp_and_label_agree(path, name, device):
    shown, times = videos.truth(name)
    rows = [(name, start / 5, (start + 1) / 5, start) for start in range(int(5 * times[-1]) + 1)]
    labels = td.labels.segments(rows)
    dataset = td.datasets.VideoFolder(
        [path], 4, 3, step=5, labels=labels, target="frame", info=True
    )
    order = np.random.default_rng(1).permutation(len(dataset)).tolist()
    seen = []
    for clips, targets, info in td.DataLoader(dataset, 3, sampler=order, device=device):
        valid = info["valid"].numpy().ravel()
        frames = info["frame_index"].numpy().ravel()
        assert videos.numbers_shown(clips.flatten(0, 1).cpu()) == shown[frames].tolist()
        stamps = info["timestamps"].numpy().ravel()
        np.testing.assert_allclose(stamps[valid], times[frames[valid]], atol=1e-6)
        expected = np.where(valid, np.rint(times[frames] * 25) // 5, -100)
        assert targets.ravel().tolist() == expected.tolist()
        seen += frames.tolist()
    assert max(seen) >= len(shown) - 3


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    st.sampled_from(["open-gop.mp4", "hevc-open-gop.mp4", "hevc-layers.mkv", "b-frames.ts"]),
    st.lists(st.integers(0, 39), min_size=1, max_size=8),
)
def test_any_frames_in_any_order(made, name, frames):
    assert videos.numbers_shown(td.defer(None)(td.EncodedClip(made(name), frames))) == frames


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), lambda x: x.rot90(-1, (2, 3))),
        ((0, -1, 1, 0), lambda x: x.rot90(1, (2, 3))),
        ((-1, 0, 0, -1), lambda x: x.rot90(2, (2, 3))),
        ((-1, 0, 0, 1), lambda x: x.flip(3)),
        ((1, 0, 0, -1), lambda x: x.flip(2)),
        ((0, 1, 1, 0), lambda x: x.transpose(2, 3)),
    ],
)
def test_the_display_matrix_is_applied(tmp_path, device, matrix, turn):
    plain = videos.write(tmp_path / "plain.mp4", ticks=range(3))
    # A copy, since x264 does not always encode the same frames in the same way.
    turned = shutil.copy(plain, tmp_path / "turned.mp4")
    videos.set_display_matrix(turned, matrix)
    ours = td.GpuCollate(device=device)([td.EncodedClip(turned, [2, 1])])[0]
    assert torch.equal(ours.cpu(), turn(td.defer(None)(td.EncodedClip(plain, [2, 1]))))


def test_sizes_that_differ_by_two_rows_alternate(made, kernel_device):
    names = ["b-frames.mp4", "two-rows-more.mp4", "two-rows-fewer.mp4", "hevc-10-bit.mp4"]
    collate = td.GpuCollate(device=kernel_device, collate_fn=list)
    for name in names * 3:
        clip = td.EncodedClip(made(name), [39, 2])
        assert torch.equal(collate([clip])[0].cpu(), td.defer(None)(clip))


def test_frames_that_share_a_position_and_a_size(tmp_path):
    path = videos.write(tmp_path / "raw.asf", "rawvideo", size=(16, 8))
    for number in (3, 26, 38):
        assert videos.numbers_shown(td.defer(None)(td.EncodedClip(path, [number]))) == [number]


@pytest.mark.parametrize("name", ["b-frames.mp4", "hevc-checksums.mp4", "hevc-open-gop.mp4"])
def test_a_recording_that_begins_between_keyframes(tmp_path, made, device, name):
    with av.open(made(name)) as whole, av.open(str(path := tmp_path / "cut.mkv"), "w") as part:
        stream = part.add_stream_from_template(whole.streams.video[0])
        for packet in list(whole.demux(video=0))[5:40]:
            packet.stream = stream
            part.mux(packet)
    assert len(videos.sequential(path)) == 28
    (clip,) = td.GpuCollate(device=device)([td.EncodedClip(path, [0, 27])])
    assert videos.numbers_shown(clip.cpu()) == [12, 39]
