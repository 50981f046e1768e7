"""Compiling csrc into one shared library."""

from __future__ import annotations

import contextlib
import glob
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from torchdali.core.errors import BuildError
from torchdali.native import diagnosis, resources, sources, stamp, steps, toolchain
from torchdali.native.toolchain import OLDEST, Toolchain

_LIBRARY = "libtorchdali.so"
_STRICT = ("-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror")
# libstdc++ goes inside, hidden from the process's own. libgcc stays shared: glibc unwinds a thread
# that exits with the shared one, and a second unwinder would abort.
_PORTABLE = ("-Xcompiler=-static-libstdc++", "-Xlinker=--version-script=exports,--strip-debug")


def say(text: str) -> None:
    print(f"torchdali: {text}", file=sys.stderr, flush=True)


def stamp_for(tools: Toolchain, architectures: Sequence[int]) -> stamp.Stamp:
    """No architectures stands for all that this nvcc knows."""
    chosen = sorted(set(architectures)) or [n for n in tools.nvcc.architectures if n >= OLDEST]
    if not chosen:
        raise BuildError(
            f"{tools.nvcc} does not list the GPUs that it compiles for.\n"
            "Name yours, as in `torchdali build --arch 90`, or set CUDA_HOME to another toolkit."
        )
    made_of = sources.fingerprint(), tools.fingerprint, tools.nvcc.cuda
    return stamp.Stamp(*made_of, tuple(chosen), for_all=not architectures)


def _plan(
    tools: Toolchain, wanted: stamp.Stamp, names: Sequence[str], added: Sequence[str]
) -> tuple[list[steps.Step], steps.Step]:
    targets = [f"-gencode=arch=compute_{one},code=sm_{one}" for one in wanted.architectures]
    if wanted.for_all:
        newest = wanted.architectures[-1]
        targets.append(f"-gencode=arch=compute_{newest},code=compute_{newest}")
    nvcc = [str(tools.nvcc.path), f"-ccbin={tools.cxx}", *sources.FLAGS, *targets, *added]
    nvcc += [f"-Iinclude{number}" for number in range(1, len(tools.nvcc.folders))]
    # nvcc passes paths to a shell, so all of ours are relative. The slow files start first.
    units = sorted((name for name in names if name[-2:] != ".h"), key=lambda n: n[-3:] != ".cu")
    objects = [f"csrc/{name}.o" for name in units]
    compiling = [
        steps.Step(name, [*nvcc, "-Icsrc", "-c", f"csrc/{name}", "-o", output])
        for name, output in zip(units, objects, strict=True)
    ]
    link = [*nvcc, "-shared", "-Llib", *objects, "-o", _LIBRARY, "-ldl", "-lpthread"]
    return compiling, steps.Step("library", link)


def _lay_out(folder: Path, tools: Toolchain) -> list[str]:
    files = sources.files()
    (folder / "exports").write_text("{ global: td_*; local: *; };")
    for name, data in files.items():
        (path := folder / "csrc" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    # The toolkit from PyPI keeps its libraries in lib/, where nvcc does not look.
    (folder / "lib").mkdir()
    for number, part in reversed(list(enumerate(tools.nvcc.folders))):
        for name in ("libcudart_static.a", "libcudadevrt.a"):
            if (part / "lib" / name).exists():
                shutil.copyfile(part / "lib" / name, folder / "lib" / name)
        if number:
            (folder / f"include{number}").symlink_to(part / "include")
    return list(files)


class _Report:
    """The progress on the screen, and the log."""

    def __init__(self, log: Path, total: int) -> None:
        self._log, self._total, self._start = log, total, time.monotonic()
        self._ended: list[steps.Step] = []

    def add(self, step: steps.Step) -> None:
        if step.status is not None:
            self._ended.append(step)
            self.saved()
        state = {None: "still compiling ", 0: ""}.get(step.status, "failed: ")
        seconds = time.monotonic() - self._start
        say(f"[{len(self._ended):2}/{self._total}] {seconds:3.0f} s  {state}{step.name}")

    def saved(self) -> Path | None:
        parts = (f"$ {shlex.join(s.command)}\n{s.text}status {s.status}\n\n" for s in self._ended)
        try:
            self._log.write_text("".join(parts), "utf-8", "replace")
        except OSError:
            return None
        return self._log


def compile_library(
    target: Path,
    tools: Toolchain,
    wanted: stamp.Stamp,
    jobs: int | None = None,
    added: Sequence[str] = (),
) -> None:
    """`target` appears whole or not at all, with the log beside it."""
    jobs, log = jobs or resources.jobs(), target.with_suffix(".log")
    say(f"building its kernels for {wanted.targets} with {tools.nvcc}, {jobs} at a time")
    say(f"the log is {log}")
    folder = Path(tempfile.mkdtemp(".scratch", f"{target.stem}.", target.parent))
    try:
        compiling, link = _plan(tools, wanted, _lay_out(folder, tools), added)
        report = _Report(log, len(compiling) + 1)
        failed = _failure(compiling, folder, jobs, report) or _failure([link], folder, 1, report)
        if not folder.exists():
            raise BuildError(f"{folder} was deleted during the build.\nStart it again.")
        if not failed and (folder / _LIBRARY).exists():
            stamp.append(wanted, folder / _LIBRARY)
            os.replace(folder / _LIBRARY, target)
            return
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    # On a full disk, there is room for the log only now.
    raise BuildError(diagnosis.of_step(failed or link, tools, target.parent, report.saved()))


def compile_strictly(target: str) -> None:
    """With warnings as errors."""
    tools = toolchain.find([90], None)
    compile_library(Path(target).absolute(), tools, stamp_for(tools, [90]), added=_STRICT)


def compile_for_wheel(target: Path) -> None:
    tools = toolchain.find((), None)
    compile_library(target.absolute(), tools, stamp_for(tools, ()), added=_PORTABLE)
    target.with_suffix(".log").unlink()


def _failure(
    planned: list[steps.Step], folder: Path, jobs: int, report: _Report
) -> steps.Step | None:
    with contextlib.closing(steps.run(planned, folder, jobs)) as running:
        for step in running:
            report.add(step)
            if step.status:
                return step
    return None


def remove_leftovers(target: Path) -> None:
    """Those of killed builds. Nobody else may be building `target`."""
    for folder in target.parent.glob(f"{glob.escape(target.stem)}.*.scratch"):
        shutil.rmtree(folder, ignore_errors=True)
