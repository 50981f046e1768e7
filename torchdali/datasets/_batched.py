"""Parts of a sample whose sizes vary, and what the default collation makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.nn.utils.rnn import pad_sequence
from torch.utils.data._utils.collate import collate, default_collate_fn_map


class People(dict[str, Any]):
    """A clip's boxes. A batch has a list of these."""


class InfoWithAudio(dict[str, Any]):
    """In a batch, each waveform is padded with zeros to the longest."""


def _collate_people(samples: Sequence[People], *, collate_fn_map: Any = None) -> list[People]:
    return list(samples)


def _collate_info(samples: Sequence[InfoWithAudio], *, collate_fn_map: Any = None) -> Any:
    # A copy of an info may have lost its waveform to the user's own code.
    rest = [{key: value for key, value in one.items() if key != "audio"} for one in samples]
    batch = collate(rest, collate_fn_map=collate_fn_map)
    if "audio" in samples[0]:
        sounds = [one["audio"].movedim(-1, 0) for one in samples]
        batch["audio"] = pad_sequence(sounds).movedim(0, -1).contiguous()
    return batch


# torch documents this table as the way to add a type, and our loader reads it too.
default_collate_fn_map.update({People: _collate_people, InfoWithAudio: _collate_info})
