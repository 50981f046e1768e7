"""Runs one page's blocks."""

import gc
import sys
import types
import warnings

import torch

import torchdali as td
from tests.docs import _common, _shell
from torchdali.loader import options


def run_page(page, device, request):
    """In the current folder."""
    monkeypatch = request.getfixturevalue("monkeypatch")
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(options, "why_torch_has_none", lambda: None)
    for pattern in page.own("WARNINGS", ()):
        warnings.filterwarnings("ignore", f"(?s).*(?:{pattern})")
    # The blocks are a script, so what they define can be pickled, and their main guards hold.
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    names = vars(script)
    names.update(_common.names(device))
    page.own("set_up", _nothing)(names, request)
    loaders = _watch_loaders(monkeypatch)
    for block in page.blocks:
        if block.is_shell:
            for words in _shell.commands(block.text):
                _shell.run(words, request)
        elif block.is_python:
            _run_python(page, block, names, loaders)
            loaders.clear()
    # What the page left open warns now, and not in some later test.
    names.clear()
    gc.collect()


def _run_python(page, block, names, loaders):
    page.own("before", _nothing)(block.text, names)
    earlier = dict(names)
    exec(compile(block.source, page.path, "exec"), names)
    made = [value for name, value in names.items() if earlier.get(name) is not value]
    _load_from(made, loaders, f"{page.path.name}, line {block.line}")
    page.own("after", _nothing)(block.text, names)


def _nothing(*arguments):
    pass


def _watch_loaders(monkeypatch):
    loaders, create = [], td.DataLoader.__init__

    def create_and_note(loader, *arguments, **named):
        create(loader, *arguments, **named)
        loaders.append(loader)

    create_and_note.__wrapped__ = create  # frameworks read the signature
    monkeypatch.setattr(td.DataLoader, "__init__", create_and_note)
    return loaders


def _load_from(made, loaders, where):
    for one in made:
        is_dataset = isinstance(one, torch.utils.data.Dataset)
        if is_dataset and type(one).__module__.startswith(("torchdali", "__main__")):
            if not any(loader.dataset is one for loader in loaders):
                td.DataLoader(one)
    for loader in list(loaders):
        if not loader.stats()["batches"]:
            assert next(iter(loader), None) is not None, f"{where}: a loader gives no batch"
