"""Checks the docstring of each public name against its signature, and runs its example.

The names are those on the pages of docs/api/, with the members that are listed there. The
pages have to list all that the public modules export. An example runs on the CPU, after the lines
of docs/api/index.md, among the files of _reference_files.py.
"""

import ast
import doctest
import functools
import inspect
import pkgutil
import re
import subprocess
import sys
import textwrap

import pytest
import torch

import torchdali as td
from tests.docs import _reference_files
from tests.docs._pages import ROOT, Page
from torchdali.loader import options

REFERENCE = ROOT / "docs/api"
MODULES = td, td.datasets, td.labels, td.ops, td.transforms
# Users get these from functions, so their constructors are not public.
RETURNED = {"torchdali.labels.label_table.Table", "torchdali.patching.Patch"}


def _listed():
    for page in sorted(REFERENCE.glob("*.md")):
        for name, settings in re.findall(r"(?m)^::: (\S+)\n((?: .*\n)*)", page.read_text()):
            yield name, pkgutil.resolve_name(name)
            for member in re.findall(r"\w+", settings.partition(" members:")[2]):
                found = inspect.getattr_static(pkgutil.resolve_name(name), member)
                if isinstance(found, functools.cached_property):
                    found = property(found.func)
                yield f"{name}.{member}", found


PUBLIC = dict(_listed())
each_name = pytest.mark.parametrize("name", PUBLIC)


def faults(value, is_constructed=True):
    """What the docstring lacks, or has and should not."""
    code = value.fget if isinstance(value, property) else value
    text = inspect.cleandoc(code.__doc__ or "")
    sections = dict(re.findall(r"(?m)^(\w+):\n((?: .*\n?|\n)*)", text))
    documented = re.findall(r"(?m)^    \**(\w+):", sections.get("Args", ""))
    body = code.__init__ if inspect.isclass(code) else code
    is_called = is_constructed and inspect.isfunction(body)  # and not a built-in's constructor
    taken = list(inspect.signature(body).parameters) if is_called else []
    taken = [name for name in taken if name != "self"]
    found = [f"{name} is not documented" for name in taken if name not in documented]
    found += [f"{name} is no parameter" for name in documented if name not in taken]
    if not re.match(r".+\.\n\n", text):
        found.append("the first line is no sentence")
    if ">>> " not in sections.get("Example", ""):
        found.append("there is no example")
    if inspect.isfunction(value):
        gives = inspect.signature(value).return_annotation not in ("None", None)
        if gives != ("Returns" in sections):
            found.append("Returns does not fit the signature")
    missing = (name for name in _raised(body) if f"{name}:" not in sections.get("Raises", ""))
    return found + [f"{name} is not under Raises" for name in sorted(missing)]


def _raised(function):
    """The errors that its own body raises."""
    if not inspect.isfunction(function) or function.__code__.co_filename.startswith("<"):
        return set()  # a built-in's constructor, or a dataclass's
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    errors = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Raise))
    return {found[1] for one in errors if (found := re.match(r"raise (\w+Error)\(", one))}


def test_the_pages_list_every_exported_name():
    exported = {
        f"{module.__name__}.{name}"
        for module in MODULES
        for name in module.__all__
        if not inspect.ismodule(value := getattr(module, name))
        and value.__module__.startswith("torchdali")  # and not torchvision's own
    }
    members = {name for name in PUBLIC if name.rpartition(".")[0] in PUBLIC}
    assert PUBLIC.keys() - members == exported | RETURNED
    inner = {getattr(td, name) for name in td.__all__ if inspect.ismodule(getattr(td, name))}
    assert {td, *inner} == set(MODULES)


def test_every_module_with_a_public_name_keeps_ruffs_docstring_rules():
    values = [getattr(value, "fget", value) for value in (*PUBLIC.values(), *MODULES)]
    # A class's docstring covers its constructor (D107) and its other special methods (D105).
    check = "-m ruff check --no-cache --select D,D417 --ignore D105,D107".split()
    command = [sys.executable, *check, *set(map(inspect.getfile, values))]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@each_name
def test_the_docstring_is_complete(name):
    assert faults(PUBLIC[name], name not in RETURNED) == []


def test_each_kind_of_fault_is_found():
    def scale(image, factor) -> int:
        """Scale

        Args:
            image: An image.
            size: A size.
        """
        raise ValueError(factor)

    assert faults(scale) == [
        "factor is not documented",
        "size is no parameter",
        "the first line is no sentence",
        "there is no example",
        "Returns does not fit the signature",
        "ValueError is not under Raises",
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    _reference_files.write_files(folder)
    return folder


@each_name
def test_the_example_runs(name, files, monkeypatch):
    monkeypatch.chdir(files)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(options, "why_torch_has_none", lambda: None)
    names = {"__name__": "example"}
    exec(Page(REFERENCE / "index.md").blocks[0].source, names)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, name, 0)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    failed, tried = runner.run(example, out=report.append)
    assert tried and not failed, "".join(report)
