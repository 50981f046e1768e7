"""Compiling csrc into one shared library, once, in the user's cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import ninja

from torchdali.core.cache import cache_folder
from torchdali.core.errors import BuildError
from torchdali.native.abi import CSRC

# Contraction is off because a fused multiply-add rounds differently from Pillow and torch.
_FLAGS = ("-std=c++17", "-O3", "--fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden")
_LIBRARY = "libtorchdali.so"


def pip_cuda_folders() -> Iterator[Path]:
    """The folders of NVIDIA's PyPI packages."""
    for entry in sys.path:
        yield from sorted(Path(entry).glob("nvidia/*"))


def find_nvcc() -> Path:
    home, on_path = os.environ.get("CUDA_HOME"), shutil.which("nvcc")
    candidates = [Path(home, "bin/nvcc")] if home else []
    candidates += [Path(on_path)] if on_path else []
    candidates += [folder / "bin/nvcc" for folder in (*pip_cuda_folders(), Path("/usr/local/cuda"))]
    for candidate in candidates:
        if os.access(candidate, os.X_OK):
            return candidate
    raise BuildError(
        "nvcc was not found, and torchdali compiles its kernels at first GPU use.\n"
        "Install a CUDA toolkit and set CUDA_HOME to it, or with CUDA 13 run: "
        'pip install "cuda-toolkit[nvcc,cccl]"'
    )


def _ninja_file(nvcc: Path, flags: Sequence[str]) -> str:
    def command(*words: object) -> str:
        return shlex.join(map(str, words)).replace("$", "$$")

    # Paths are relative to a link in the build folder, so none needs ninja's escapes.
    sources = sorted(path.relative_to(CSRC) for path in CSRC.rglob("*.c*") if path.is_file())
    # The toolkit from PyPI keeps its libraries in lib/, where nvcc does not look.
    link = command(nvcc, "-shared", *flags, f"-L{nvcc.parent.parent / 'lib'}")
    lines = [
        f"rule compile\n  command = {command(nvcc, *flags)} -Icsrc -c $in -o $out",
        f"rule link\n  command = {link} $in -o $out -ldl -lpthread",
        *(f"build {source}.o: compile csrc/{source}" for source in sources),
        f"build {_LIBRARY}: link {' '.join(f'{source}.o' for source in sources)}",
    ]
    return "\n".join(lines) + "\n"


def compile_library(target: Path, architecture: int, strict: bool = False) -> None:
    """Builds for one compute capability, such as 90. `target` appears whole or not at all."""
    flags = [*_FLAGS, "-Xcompiler=-ffp-contract=off", f"-arch=sm_{architecture}"]
    if strict:
        flags += ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]
    nvcc = find_nvcc()
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(scratch)
        (folder / "csrc").symlink_to(CSRC)
        (folder / "build.ninja").write_text(_ninja_file(nvcc, flags), encoding="utf-8")
        program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
        result = subprocess.run(
            [program, "-j", str(min(4, len(os.sched_getaffinity(0))))],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if result.returncode != 0:
            log = target.with_suffix(".log")
            log.write_text(result.stdout, encoding="utf-8")
            raise BuildError(
                f"{nvcc} could not compile torchdali's kernels: {_first_error(result.stdout)}\n"
                f"It needs a g++ that it supports, and to know sm_{architecture}. "
                f"CUDA_HOME selects another toolkit. The log is {log}."
            )
        os.replace(folder / _LIBRARY, target)


def _first_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if "-Xcompiler" not in line]
    marks = ("error", "fatal", "no such file", "not found")
    return next((line for line in lines if any(m in line.lower() for m in marks)), "see the log")


def _fingerprint(architecture: int) -> str:
    digest = hashlib.sha256(repr((_FLAGS, architecture)).encode())
    for path in sorted(CSRC.rglob("*")):
        if path.suffix in (".h", ".cpp", ".cu"):
            digest.update(f"{path.relative_to(CSRC)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def cached_library(architecture: int) -> Path:
    cache = cache_folder()
    target = cache / f"sm{architecture}-{_fingerprint(architecture)}.so"
    if target.exists():
        return target
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(target.with_suffix(".lock"), "w") as lock:
            # The kernel drops this lock with its process, so a killed build leaves none behind.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                find_nvcc()
                print(f"torchdali: compiling kernels for sm_{architecture}", file=sys.stderr)
                compile_library(target, architecture)
    except OSError as error:
        raise BuildError(
            f"torchdali cannot build its kernels in {cache}: {error}.\n"
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    return target
