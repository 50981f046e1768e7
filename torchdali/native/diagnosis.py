"""Turning what a compiler or the loader printed into a cause and a remedy."""

from __future__ import annotations

import re
import signal
from pathlib import Path

from torchdali.native import build_process
from torchdali.native.build_process import BuildStep
from torchdali.native.sources import CSRC
from torchdali.native.toolchain import GET_GXX, GET_NVCC, Toolchain, unknown_architecture

_FULL = r"No space left on device|Disk quota exceeded"
_NO_MEMORY = (
    r"signal 9\b|\bKilled\b|out of memory|memory exhausted|Cannot allocate memory|bad_alloc"
)
_NO_CXX = r"Failed to preprocess host compiler|cannot execute .cc1plus|(gcc|g\+\+): (No such|not f)"
_CUDA_HEADER = r"cuda|crt/|nv/|vector_|builtin_types|driver_types|host_|device_"
_NOT_STARTED, _SIGNALLED = (126, 127), 128  # a shell's exit statuses
_MOST_SHOWN = 300  # characters of the compiler's line


def full_disk(folder: Path) -> str:
    return (
        f"The disk or quota that holds {folder} is full.\n"
        "Make room there, or set XDG_CACHE_HOME to a folder on another disk."
    )


def of_step(step: BuildStep, tools: Toolchain, folder: Path, log: Path | None) -> str:
    """The cause, the remedy, the compiler's first error and the log."""
    lines = [_cause(step, tools, folder)]
    if first := _first_error(step.text):
        lines.append(f"First error: {first[:_MOST_SHOWN]}")
    return "\n".join([*lines, f"Log: {log}" if log else "The log could not be written."])


def _cause(step: BuildStep, tools: Toolchain, folder: Path) -> str:
    def found(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, step.text, re.IGNORECASE)

    nvcc, cxx = tools.nvcc, tools.cxx_name
    another = f"Set CUDA_HOME to a whole toolkit. {GET_NVCC}"
    if step.status is None:
        return (
            f"The compiler did not finish in {build_process.QUIET_SECONDS / 60:.0f} minutes.\n"
            "Look for a stalled network disk or a machine that swaps, and run: torchdali build"
        )
    if found(_FULL):
        return full_disk(folder)
    if step.status == _SIGNALLED + signal.SIGKILL or found(_NO_MEMORY):
        return (
            "The compiler was killed or ran out of memory.\n"
            "Leave 1 GB free, and run: torchdali build --jobs 1"
        )
    if step.name is None:
        return _cause_outside_the_compilers(step, folder)
    if found("unsupported (GNU|clang) version"):
        newest = found(r"later than (\d+)")
        older = f"g++-{newest[1]}" if newest else "an older g++"
        return (
            f"{cxx} is too new for {nvcc}.\n"
            f"Install {older}{' or older' if newest else ''}, and name it in NVCC_CCBIN"
            + (f", as in: export NVCC_CCBIN={older}" if newest else ".")
        )
    if found(r"unrecognized command.line option .-std=c\+\+|-std=c\+\+17 flag is not supported"):
        return f"{cxx} is too old.\nName g++ 10 or newer in NVCC_CCBIN."
    if unknown := found(r"Unsupported gpu architecture\W*[a-z]+_(\d+)"):
        return unknown_architecture(nvcc, int(unknown[1]))
    if found(_NO_CXX):
        return f"nvcc cannot run the C++ compiler {tools.cxx}.\n{GET_GXX}"
    if header := found(r'error: (\S+): No such file|cannot open source file "(.+?)"'):
        return _missing_header(header[1] or header[2], tools, another)
    if found(r"cannot find -lcuda|(cicc|ptxas|cudafe\+\+|fatbinary|nvlink): (command )?not found"):
        return f"The toolkit of {nvcc} is not complete.\n{another}"
    if found(r"Unsupported \.version"):
        return f"The parts of the toolkit of {nvcc} are of different versions.\n{another}"
    if step.status in _NOT_STARTED:
        if step.name.endswith(".cu"):
            return f"{nvcc} does not start.\n{another}"
        return f"{cxx} does not start.\n{GET_GXX}"
    if 0 < (number := step.status - _SIGNALLED) < signal.NSIG:
        return f"The compiler was killed by signal {number}.\nTry again: torchdali build"
    if step.status == 0:
        return f"{cxx} reported success, and wrote no library.\nName another g++ in NVCC_CCBIN."
    return (
        f"{nvcc} with {cxx} could not build torchdali's {step.name}.\n"
        "CUDA_HOME selects another toolkit, and NVCC_CCBIN another g++."
    )


def _cause_outside_the_compilers(step: BuildStep, folder: Path) -> str:
    if "-compiler: Permission denied" in step.text:
        return (
            f"The disk that holds {folder} does not let programs run (noexec).\n"
            "Set XDG_CACHE_HOME to a folder on another disk."
        )
    return (
        "torch.utils.cpp_extension, which builds the kernels, does not run.\n"
        "It needs torch, setuptools and ninja. Install the one that the error names again."
    )


def _missing_header(name: str, tools: Toolchain, another: str) -> str:
    if re.match(_CUDA_HEADER, name) and not (CSRC / name).exists():
        return f"The header {name} is missing from the toolkit of {tools.nvcc}.\n{another}"
    return (
        f"{tools.cxx_name} does not find the header {name}.\n"
        "Install the C and C++ headers: `apt install build-essential` or `dnf install gcc-c++`."
    )


def _first_error(text: str) -> str | None:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    marks = rf"error( \w+)? *:|fatal|no such file|not found|cannot find|{_FULL}|{_NO_MEMORY}"
    errors = (line for line in lines if re.search(marks, line, re.IGNORECASE))
    return next(errors, lines[-1] if lines else None)


def of_loading(library: Path, text: str) -> str:
    if re.search(r"GLIBCXX_|CXXABI_", text):
        cause = "this Python has loaded a libstdc++ that is older than the compiler's"
        remedy = "Under conda, run: conda install -c conda-forge libstdcxx"
    elif re.search(r"failed to map segment|not permitted", text):
        cause = "its disk does not let programs run (noexec), or memory is short"
        remedy = "Set XDG_CACHE_HOME to a folder on another disk."
    else:
        cause = "it was built for another system" if "GLIBC_" in text else "the system refuses it"
        remedy = "Delete it, and run on this machine: torchdali build"
    return f"{library} does not load: {cause}.\n{remedy}\nFirst error: {text}"
