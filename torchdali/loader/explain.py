"""A loader's plan as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from torchdali.cuda import decoders
from torchdali.cuda.gpu import gpu_for
from torchdali.cuda.lane import READ_THREADS
from torchdali.datasets._files import members
from torchdali.loader.deferred import deferred_in
from torchdali.loader.fetch import Fetcher
from torchdali.loader.options import Options
from torchdali.loader.prefetch import AHEAD
from torchdali.transforms._lower import Chain, first_lowered, lower, ops_of
from torchdali.transforms._op import DECODED, SizeError
from torchdali.transforms._trace import Recipe, result_form, trace

Line = tuple[str, str]


def explain(
    loader: DataLoader[Any], options: Options, fetcher: Fetcher, notes: dict[str, str]
) -> str:
    workers, files = loader.num_workers, fetcher.files
    host = f"in {workers} worker processes" if workers else "in the main process"
    datasets = list(members(loader.dataset))
    source = " + ".join(dict.fromkeys(type(dataset).__name__ for dataset in datasets))
    if files:
        reader = f"by {READ_THREADS} native threads" if files.is_native else host
        if files.is_native and fetcher.needs_workers(loader):
            reader += f", targets made {host}"
        source += f", {len(loader.dataset):,} files, read {reader}"  # type: ignore[arg-type]
        chains = list(files.chains.values())
    else:
        source += f", its own code {host}"
        chains = [lower(one) for dataset in datasets for one in deferred_in(dataset)]

    lines = [("source", source)]
    for chain in {tuple(link.name for link in chain): chain for chain in chains}.values():
        lines += _chain_lines(chain, options, host, bool(files))
        lines.append(("output", _output(chain, loader.batch_size, options)))
    if not chains:
        lines.append(("decode", f"for any EncodedImage: {_decoder(options)}"))
        lines.append(("output", f"pending images on {options.device}; the rest as torch gives it"))
    lines += [("note", text) for text in notes.values()]
    return "\n".join(f"{label:<8} {text}" for label, text in lines)


def _decoder(options: Options) -> str:
    if not options.on_gpu:
        return "Pillow"
    nvjpeg = decoders.choose(gpu_for(options.device), options.decoder)
    return (
        f"{nvjpeg.description}; Pillow for what it cannot take" if nvjpeg else "Pillow on threads"
    )


def _chain_lines(chain: Chain, options: Options, host: str, from_files: bool) -> Iterator[Line]:
    split = first_lowered(chain) if options.on_gpu else len(chain)
    refused = from_files and not split and not options.route.recipe(chain, 0, DECODED)
    if refused:
        split = len(chain)
    yield "decode", f"Pillow, {host}" if split or refused else _decoder(options)
    names = [link.name if link.op else f"{link.name} (no kernel)" for link in chain]
    if split:
        yield "cpu", f"{' + '.join(names[:split])}, {host}"
    if names[split:]:
        yield "kernel", " + ".join(names[split:])


def _output(chain: Chain, batch_size: int | None, options: Options) -> str:
    text = f"on {options.device}" + (f", {AHEAD} batches ahead" if options.on_gpu else "")
    if options.memory_format == torch.channels_last:
        text = f"channels-last {text}"
    recipe = Recipe(ops_of(chain), 0, DECODED)
    if first_lowered(chain) or not options.route.stacks or not result_form(recipe):
        return text
    try:
        sides = np.array([3000, 4000])
        traced = trace(recipe, np.zeros(2, np.uint64), sides, sides[::-1] + 1)
    except SizeError:
        return text
    height, width = (
        values[0] if values[0] == values[1] else name
        for values, name in ((traced.height, "H"), (traced.width, "W"))
    )
    dtype = str(traced.form.dtype).removeprefix("torch.")
    return f"{dtype} [{batch_size or 'B'}, {traced.form.channels}, {height}, {width}] {text}"
