"""Compiling csrc into one shared library, which needs nothing of torch's or Python's."""

from __future__ import annotations

import glob
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchdali.core.errors import BuildError
from torchdali.native import (
    build_folder,
    build_process,
    diagnosis,
    extension,
    resources,
    sources,
    stamp,
    toolchain,
)
from torchdali.native.build_process import say
from torchdali.native.toolchain import Toolchain

_OLDEST_OF_ALL = 75  # the first architecture in a build for all GPUs


class Flags(NamedTuple):
    """The flags that one kind of build adds to the usual ones."""

    host: tuple[str, ...] = ()
    cuda: tuple[str, ...] = ()
    link: tuple[str, ...] = ()


_USUAL = Flags()
_STRICT = Flags(host=("-Wall", "-Wextra", "-Werror"), cuda=("-Werror=all-warnings",))
# libstdc++ goes inside, hidden from the process's own. libgcc stays shared: glibc unwinds a thread
# that exits with the shared one, and a second unwinder would abort.
_PORTABLE = Flags(link=("-static-libstdc++", "-Wl,--version-script=exports,--strip-debug"))


def stamp_for(tools: Toolchain, architectures: Sequence[int]) -> stamp.BuildStamp:
    """Describe the library to build. No architectures stands for all that this nvcc knows."""
    known = [one for one in tools.nvcc.architectures if one >= _OLDEST_OF_ALL]
    if not (chosen := sorted(set(architectures)) or known):
        raise BuildError(
            f"{tools.nvcc} does not list the GPUs that it compiles for.\n"
            "Name yours, as in `torchdali build --arch 90`, or set CUDA_HOME to another toolkit."
        )
    made_of = sources.fingerprint(), tools.fingerprint, tools.nvcc.cuda
    return stamp.BuildStamp(*made_of, tuple(chosen), for_all=not architectures)


def compile_library(
    target: Path,
    tools: Toolchain,
    wanted: stamp.BuildStamp,
    jobs: int | None = None,
    added: Flags = _USUAL,
) -> None:
    """Build the library. `target` appears whole or not at all, and the log lies next to it."""
    jobs, log = jobs or resources.jobs(), build_process.Log(target.with_suffix(".log"))
    say(f"building its kernels for {wanted.targets} with {tools.nvcc}, {jobs} at a time")
    say(f"the log is {log.path}")
    folder = Path(tempfile.mkdtemp(".scratch", f"{target.stem}.", target.parent))
    try:
        contents = build_folder.prepare(folder, tools)
        compilation = _compilation(contents, wanted, jobs, added)
        last = build_process.run(compilation, folder, contents.units, log)
        if not folder.exists():
            raise BuildError(f"{folder} was deleted during the build.\nStart it again.")
        if last.status == 0 and (library := folder / f"{extension.NAME}.so").exists():
            stamp.write(target, library.read_bytes(), wanted)
            return
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    # On a full disk, there is room for the log only now.
    saved = log.path if log.save() else None
    raise BuildError(diagnosis.of_step(last, tools, target.parent, saved))


def _compilation(
    contents: build_folder.Contents, wanted: stamp.BuildStamp, jobs: int, added: Flags
) -> extension.Compilation:
    targets = [f"-gencode=arch=compute_{one},code=sm_{one}" for one in wanted.architectures]
    if wanted.for_all:
        newest = wanted.architectures[-1]
        targets.append(f"-gencode=arch=compute_{newest},code=compute_{newest}")
    common = [*sources.FLAGS, *(f"-I{folder}" for folder in contents.include_folders)]
    host = [*sources.HOST_FLAGS, *added.host]
    cuda = [*sources.CUDA_FLAGS, *added.cuda, *targets, f"-Xcompiler={','.join(host)}"]
    return extension.Compilation(
        sources=sorted(contents.units, key=lambda unit: unit[-3:] != ".cu"),  # the slow ones first
        host_flags=[*common, *host],
        cuda_flags=[*common, *cuda],
        link_flags=[*sources.LINK_FLAGS, *added.link],
        oldest_architecture=wanted.architectures[0],
        jobs=jobs,
    )


def compile_strictly(target: str) -> None:
    """Build for one architecture, with warnings as errors."""
    tools = toolchain.find([90], None)
    compile_library(Path(target).absolute(), tools, stamp_for(tools, [90]), added=_STRICT)


def compile_for_wheel(target: Path) -> None:
    """Build for all GPUs, and for systems with an older C++ runtime."""
    tools = toolchain.find((), None)
    compile_library(target.absolute(), tools, stamp_for(tools, ()), added=_PORTABLE)
    target.with_suffix(".log").unlink()


def remove_leftovers(target: Path) -> None:
    """Remove what killed builds have left. Nobody else may be building `target`."""
    for path in target.parent.glob(f"{glob.escape(target.stem)}.*.*"):
        if path.suffix == ".scratch":
            shutil.rmtree(path, ignore_errors=True)
        elif path.suffix == ".draft":
            path.unlink(missing_ok=True)
