"""A loader's plan as text, for `explain()`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import torch

from torchdali.core.plurals import counted
from torchdali.cuda import decoders, nvdec
from torchdali.cuda.pipeline import read_threads
from torchdali.datasets import VideoFolder
from torchdali.datasets.image.files import inner_datasets
from torchdali.loader.options import Options
from torchdali.loader.plan import Division, FrontEnd, Plan
from torchdali.loader.prefetch import AHEAD
from torchdali.loader.stats import Stats, format_lines
from torchdali.transforms.lowering.lower import Chain, first_lowered, for_clip, lower, ops_of
from torchdali.transforms.lowering.markers import Subsample
from torchdali.transforms.lowering.recipe import Recipe

Line = tuple[str, str]
_INEXACT = "from each keyframe that does not promise exact frames"


def explain(plan: Plan, stats: Stats) -> str:
    lines = [("source", _source(plan))]
    for division in plan.divisions:
        lines += _steps(plan, division)
        lines.append(("output", _output(plan, division.chain)))
    if (clips := plan.clips) is not None:
        lines += clips.explain_lines(_host(plan))
    options = plan.options
    if not plan.divisions and not options.on_gpu:
        lines.append(("output", "as torch's loader gives it, since nothing is recorded on the CPU"))
    elif not plan.divisions:
        if plan.records:
            lines.append(("record", "what that code does to the images that it opens"))
        kind = "" if plan.records else "for any EncodedImage: "
        lines.append(("decode", kind + _image_decoder(options)))
        kind = "images" if plan.records else "what `defer` gives"
        lines.append(("output", f"{kind} on {options.device}; the rest as torch gives it"))
    lines += [("so far", text) for text in format_lines(stats.formats())]
    lines += [("cpu", text) for text in stats.real_images()]
    lines += [("note", text) for text in stats.notes.values()]
    return "\n".join(f"{label:<8} {text}" for label, text in lines)


def _host(plan: Plan) -> str:
    return (
        f"in {counted(plan.workers, 'worker process')}" if plan.workers else "in the main process"
    )


def _source(plan: Plan) -> str:
    datasets, host = list(inner_datasets(plan.dataset)), _host(plan)
    names = " + ".join(dict.fromkeys(type(dataset).__name__ for dataset in datasets))
    if plan.front_end is FrontEnd.OWN_CODE:
        return f"{names}, its own code {host}"
    if plan.front_end is FrontEnd.CLIPS:
        videos = sum(len(dataset.paths) for dataset in datasets)
        chosen = f", chosen {host}" if plan.workers else ""
        clips = counted(len(plan.dataset), "clip")
        return f"{names}, {clips} of {counted(videos, 'video')}{chosen}"
    threads = f"by {counted(read_threads(), 'native thread')}"
    if plan.front_end is FrontEnd.SHARD_ROWS:
        return f"{names}, read in place {threads}"
    targets = f", targets made {host}" if plan.workers else ""
    if plan.files and plan.files.is_in_memory:
        return f"{names}, {counted(len(plan.dataset), 'image')} in memory{targets}"
    threads += targets
    files = counted(len(plan.dataset), "file")
    return f"{names}, {files}, read {threads if plan.is_native else host}"


def _image_decoder(options: Options) -> str:
    if options.gpu is None:
        return "Pillow"
    jpeg = decoders.choose(options.gpu, options.decoder)
    return f"{jpeg.description}; Pillow for what it cannot take" if jpeg else "Pillow on all cores"


def _video_decoders(plan: Plan) -> str:
    """Each decoder with the codecs that it gets, and the reason where that is not the codec."""
    options = plan.options
    engines = nvdec.choose(options.gpu, options.decoder) if options.gpu else None
    shares: dict[str, Counter[tuple[str, str]]] = {}
    for dataset in (one for one in inner_datasets(plan.dataset) if isinstance(one, VideoFolder)):
        for coding, count in dataset.video_set.codings():
            decoder, reason = "PyAV on all cores", ""
            if engines and coding.codec in nvdec.CODECS:
                reason = engines.refusal(coding) or ("" if coding.starts_exactly else _INEXACT)
                decoder = decoder if reason else engines.description
            shares.setdefault(decoder, Counter())[coding.codec, reason] += count
    parts = []
    for decoder, counts in sorted(shares.items()):
        codecs = (
            f"{codec} ({counted(count, 'video')}{reason and ': '}{reason})"
            for (codec, reason), count in counts.most_common()
        )
        parts.append(f"{decoder} for {', '.join(codecs)}")
    return "; ".join(parts) or "nothing, since no video can be read"


def _steps(plan: Plan, division: Division) -> Iterator[Line]:
    chain, start, end, decodes_on_cpu, is_recorded = division
    of_videos = isinstance(plan.clips, VideoFolder)
    if decodes_on_cpu:
        yield "decode", f"{'PyAV' if of_videos else 'Pillow'}, {_host(plan)}"
    elif not (plan.files and plan.files.is_in_memory):
        yield "decode", _video_decoders(plan) if of_videos else _image_decoder(plan.options)
    names = [link.name if link.op else f"{link.name} (no kernel)" for link in chain]
    if is_recorded:
        yield "record", f"{' + '.join(link.name for link in chain)}, {_host(plan)}"
        return
    if start:
        yield "cpu", f"{' + '.join(names[: min(start, end)]) or 'nothing more'}, {_host(plan)}"
    if names[start:end]:
        yield "kernel", " + ".join(names[start:end])
    if names[end:]:
        yield "batch", f"{' + '.join(names[end:])}, on your stream"


def _output(plan: Plan, chain: Chain) -> str:
    options, clips = plan.options, plan.clips
    is_ahead = plan.works_ahead and bool(plan.workers or not first_lowered(chain) or clips)
    text = f"on {options.device}" + f", {AHEAD} or more batches ahead" * is_ahead
    if options.memory_format == (torch.channels_last if clips is None else torch.channels_last_3d):
        text = f"channels-last {text}"
    recipe = Recipe(ops_of(chain), plan.decoded_form)
    is_known = options.placement.stacks and not first_lowered(chain)
    views = recipe.output_shapes() if is_known else None
    if views is None:
        return text
    shapes, layout = (
        [],
        "CHW" if clips is None else for_clip(lower(clips.transform), clips.layout)[1],
    )
    for form, height, width in views:
        counts = [op.count for op in recipe.ops if isinstance(op, Subsample)]
        length = counts[-1] if counts else clips and (clips.clip_len or "T")
        sizes = {"T": length, "C": form.channels, "H": height or "H", "W": width or "W"}
        shape = [plan.batch_size or "B", *map(sizes.get, layout)]
        dtype = str(form.dtype).removeprefix("torch.")
        shapes.append(f"{dtype} [{', '.join(map(str, shape))}]")
    kinds = [one if count == 1 else f"{count} x {one}" for one, count in Counter(shapes).items()]
    return f"{' and '.join(kinds)} {text}"
