"""The manual's pages, with their blocks, links and headings."""

import importlib
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_FENCED = re.compile(r"^ *(```+|~~~+)(\w*)[^\n]*\n(.*?)^ *\1 *$", re.DOTALL | re.MULTILINE)
_SHELLS = ("sh", "bash", "shell", "console", "dockerfile")


@dataclass(frozen=True)
class Block:
    line: int  # of its first line in the page
    language: str
    text: str

    @property
    def is_python(self):
        return self.language in ("python", "py", "pycon") or self.text.startswith(">>> ")

    @property
    def is_shell(self):
        return self.language in _SHELLS

    @property
    def source(self):
        """Without a transcript's output, and with the page's line numbers for tracebacks."""
        lines = self.text.splitlines()
        if self.text.startswith(">>> "):
            lines = [line[4:] if line[:4] in (">>> ", "... ") else "" for line in lines]
        return "\n" * (self.line - 1) + "\n".join(lines)


class Page:
    def __init__(self, path):
        self.path = path
        self.name = f"guide-{path.stem}" if path.parent.name == "guides" else path.stem
        self.text = path.read_text(encoding="utf-8")
        self.prose = _FENCED.sub("", self.text)
        self.blocks = [
            Block(self.text.count("\n", 0, one.start(3)) + 1, one[2], textwrap.dedent(one[3]))
            for one in _FENCED.finditer(self.text)
        ]

    def own(self, name, default=None):
        """That name in the page's own set-up file, if it has both."""
        module = self.name.lower().replace("-", "_")
        if not Path(__file__).with_name(f"{module}.py").exists():
            return default
        return getattr(importlib.import_module(f"tests.docs.{module}"), name, default)

    def links(self):
        """The relative ones, of pictures too, as (file, anchor)."""
        targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", self.prose))
        parts = (one.partition("#") for one in targets if not re.match(r"\w+:", one))
        return [
            ((self.path.parent / file).resolve() if file else self.path, anchor)
            for file, _, anchor in parts
        ]

    def anchors(self):
        """As GitHub makes them of the headings."""
        found = []
        for heading in re.findall(r"^#+ (.*)", self.prose, re.MULTILINE):
            plain = re.sub(r"\]\([^)]*\)", "", heading).lower()
            found.append(re.sub(r"[^\w -]", "", plain).replace(" ", "-"))
        repeats = (found[:place].count(one) for place, one in enumerate(found))
        return {f"{one}-{n}" if n else one for one, n in zip(found, repeats, strict=True)}

    def broken_links(self):
        return [
            f"{file.name}#{anchor}".rstrip("#")
            for file, anchor in self.links()
            if not file.exists() or (anchor and anchor not in Page(file).anchors())
        ]


README = Page((ROOT / "README.md").resolve())
# The examples of docs/api are those of the docstrings, which test_reference.py runs.
_PATHS = sorted(path for path in ROOT.glob("docs/**/*.md") if path.parent.name != "api")
PAGES = [README, *(Page(path.resolve()) for path in _PATHS)]
_OTHERS = "CHANGELOG.md", "CONTRIBUTING.md", "benchmarks/README.md"
OTHER_PAGES = [Page((ROOT / name).resolve()) for name in _OTHERS]
