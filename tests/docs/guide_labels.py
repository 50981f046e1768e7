import pytest

import torchdali as td
from tests.docs._newcomer import start_empty

set_up = start_empty


def after(code, names):
    if "av.open" in code:
        assert names["clips"].classes == ["other", "groom", "rear"]
        assert names["video"].shape == (4, 16, 3, 120, 160)
        assert names["target"][0].tolist() == [0] * 10 + [1] * 6
    elif "labels.boris" in code:
        _check_events(names["labels"])
    elif "multihot" in code:
        assert names["clips"].class_counts().tolist() == [165, 80, 5]
    elif 'target="segments"' in code:
        assert names["segments"][0].tolist() == [[10, 64, 1]]
    elif "balanced" in code:
        assert names["clips"].class_counts().tolist() == [3, 3, 3]
    elif "to_segments" in code:
        _check_events(td.labels.table("predicted.csv"))
        assert td.draw_labels("mice", names["labels"], names["predicted"], borders=0).width


def _check_events(table):
    events = [pytest.approx((0.4, 3.6, "groom")), pytest.approx((7.2, 7.4, "rear"))]
    assert [row[1:] for row in table.rows()] == events
