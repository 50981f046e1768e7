"""Every variant of the kernels, for compute-sanitizer to watch."""

import os
import sys
import tempfile
from pathlib import Path

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from tests import png_writer, videos
from tests.helpers import Deferring, as_is, encode, load_all, picture, train_recipe, unzip
from tests.jpeg_writer import YCCK_420, Kind, write
from tests.pipeline import programs
from tests.progressive_writer import write_progressive
from tests.transforms.cases import CASES, OURS, STARTS
from torchdali import DataLoader, ops
from torchdali.cuda import pipeline
from torchdali.cuda.gpu import Gpu, gpu_for
from torchdali.cuda.jpeg_decoder import LAYOUTS
from torchdali.cuda.trial_files import trial_jpeg
from torchdali.datasets import VideoFolder

# Scratch of the exact size, so that there is no slack for an overrun to land in.
Gpu.scratch = lambda gpu, size: torch.empty(size, dtype=torch.uint8, device=gpu.device)
pipeline.Pipeline._allocate = lambda own, purpose, size: (
    own._gpu.pinned(size) if purpose in pipeline._PINNED else own._gpu.scratch(size)
)

files = [path.read_bytes() for path in sorted(Path(sys.argv[1]).glob("*/*"))[:3]]
files += [trial_jpeg(layout) for layout in LAYOUTS]
files += [encode(picture(0, *size)) for size in ((1, 1), (3, 90), (257, 2))]
files += [encode(picture(0, 33, 65), "PNG")]
bicubic, nearest = v1.InterpolationMode.BICUBIC, v1.InterpolationMode.NEAREST
for steps in (
    [train_recipe(), v2.ToDtype(torch.bfloat16)],
    [v1.Pad(3, padding_mode="reflect"), v1.Resize((70, 300), nearest), v1.PILToTensor()],
    [v1.CenterCrop(65), v1.Pad(2, 9), v1.PILToTensor(), v2.ToDtype(torch.float16)],
    [v1.ToTensor(), v1.Pad(1), v1.Resize((9, 33), bicubic, antialias=False), v1.Resize(40)],
):
    for decoder, memory_format in (("nvjpeg", None), ("cuda", torch.channels_last)):
        dataset = Deferring(files, v1.Compose(steps))
        load_all(dataset, "cuda", decoder=decoder, memory_format=memory_format)
# Every effect, on the smallest images that each takes and on one of several tiles.
sizes = (1, 1), (2, 3), (70, 1), (33, 65)
for name, case in (CASES | OURS).items():
    for start in case.starts[:: max(len(case.starts) - 1, 1)]:
        small = name.startswith(
            ("Color", "RandomRot", "RandomPers", "RandA", "Pil", "Sphere", "Jit")
        )
        images = [picture(0, *size) for size in (sizes if small else sizes[-1:])] * 3
        last = v2.PILToTensor() if start == "pil" else v2.Identity()
        transform = v2.Compose([*STARTS[start](v2), case.make(v2), last])
        if name not in ("Rotate", "Crop", "WarpAffine"):
            list(DataLoader(Deferring(images, transform, as_is), 12, collate_fn=unzip))
for call in programs.CALLS:
    programs.run(gpu_for(torch.device("cuda", 0)), programs.drawn(0, 12, [call], 1))
progressive = encode(picture(0, 330, 260), quality=98, progressive=True)
files += [progressive, write_progressive(Kind(sampling=YCCK_420, interval=2, transform=2))]
ops.crop_resize_normalize(ops.decode_jpeg(files), (33, 70), flips=[True] * len(files))
files += [progressive[:at] + b"damage" + progressive[at + 6 :] for at in range(-9000, -99, 900)]
files += [write(Kind(sampling=((4, 1), (2, 1), (1, 1)), scans=((2,), (0, 1)), interval=2))]
files += [files[0][:at] + b"damage" + files[0][at + 50 :] for at in range(-9000, -1000, 900)]
files += [png_writer.write((37, 21), *kind, kind[1] < 8, levels=5) for kind in png_writer.KINDS]
files += [encode(picture(0, 300, 200), "PNG"), encode(picture(0).resize((900, 600), 0), "PNG")]
for transform in (train_recipe(), v1.PILToTensor()):
    load_all(Deferring(files, transform), "cuda", decoder="cuda")
with tempfile.TemporaryDirectory() as folder:
    os.environ["XDG_CACHE_HOME"] = folder
    names = "vp9-odd.webm", "hevc-10-bit.mp4", "odd.mp4", "rgb.mov"
    paths = [videos.make(Path(folder), name) for name in names]
    for decoder in ("cpu", "auto"):
        for resize in (v1.Resize((30, 50)), v2.Resize((170, 40), bicubic)):
            clips = VideoFolder(paths, 2, 40, pad="zeros", transform=resize)
            load_all(clips, "cuda", decoder=decoder)
print("finished")
