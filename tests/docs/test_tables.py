"""What the manual's tables say, against the stored benchmark runs and the package."""

import inspect
import json
import operator
import re
from types import SimpleNamespace

import torch

import torchdali as td
from benchmarks.publish import __main__ as publish
from benchmarks.publish import chart, tables
from benchmarks.publish.figures import Run
from tests.docs._pages import README, ROOT, Page


def test_the_tables_and_the_chart_are_those_of_the_stored_runs():
    runs, text = publish.stored_runs(), Page(publish.PAGE).text
    assert text.count("| torchdali |") == 2
    assert text == publish.page(text, *runs), "run: python -m benchmarks.publish"
    assert publish.CHART.read_text(encoding="utf-8") == publish.picture(*runs)


def test_a_row_has_medians_and_each_peers_best_setting_and_marks_one_that_is_ahead(tmp_path):
    rates = {"a, torchdali": [900, 1234, 2000], "a, DALI (4)": [100], "a, DALI (8)": [2468]}
    results = {name: [{"rate": one, "cores": 2} for one in own] for name, own in rates.items()}
    machine = {"gpu": "GPU", "cpu": "Xeon", "cores": 4, "versions": {}}
    (tmp_path / "run.json").write_text(json.dumps({"machine": machine, "results": results}))
    peers = {"DALI": "DALI *", "torch": "torch"}
    text = tables.table(Run(tmp_path / "run.json"), {"a": "A", "b": "B"}, peers, {})
    assert text.splitlines()[-1] == "| A | 1,230 | 900 to 2,000 | 2.0 | **2,470** |  | 0.50 |"


def test_a_bar_is_as_long_as_its_rate():
    drawn = chart.draw({"title": {"ours": 1000, "theirs": 250}})
    first, second = map(float, re.findall(r'<rect [^>]*width="(.*?)"', drawn))
    assert first == 4 * second


def test_the_readme_has_current_rates():
    speed = README.text.partition("## Speed")[2].partition("\n## ")[0]
    rates = re.findall(r"\d+,\d{3}", speed)
    assert rates and [one for one in rates if f" {one} |" not in Page(publish.PAGE).text] == []


def test_what_the_migration_tables_advise_exists():
    page = Page(ROOT / "docs/getting-started/coming-from.md")
    advice = "".join(re.findall(r"^\|.*\|(.*)\|$", page.prose, re.MULTILINE))
    datasets = td.datasets.VideoFolder, td.datasets.WebDataset
    takers = td.DataLoader, torch.utils.data.DataLoader, *datasets
    keywords = {f"{name}=" for one in takers for name in inspect.signature(one).parameters}
    others = SimpleNamespace(torch=torch, loader=td.DataLoader, video=td.Video)

    def exists(name):
        for home in (td, td.transforms, torch.utils.data, others):
            try:
                return bool(operator.attrgetter(name)(home))
            except AttributeError:
                pass
        return name in keywords or name == "FILL"

    names = re.findall(r"`([\w.]+=?)[^`]*`", advice)
    assert len(names) > 50 and [name for name in names if not exists(name)] == []
