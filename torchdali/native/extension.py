"""The child process of a build, in which `torch.utils.cpp_extension` and ninja compile csrc.

torch takes its settings from the environment and from its own globals. Changing those here leaves
the user's process, and any extension that it builds, as they are.
"""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

# torch makes paths absolute and passes them through ninja and two shells, unescaped. This name for
# the build folder has no space, dollar sign or "arch" in it, wherever that folder is.
HERE = "/proc/self/cwd"
NAME = "libtorchdali"
_ALWAYS_LINKED = "c10", "c10_cuda", "cudart", "torch", "torch_cpu", "torch_cuda", "torch_python"


class Compilation(NamedTuple):
    """What to compile, and with which flags. Its paths are relative to the build folder."""

    sources: list[str]
    host_flags: list[str]
    cuda_flags: list[str]
    link_flags: list[str]
    oldest_architecture: int
    jobs: int


def compile_here(compilation: Compilation) -> None:
    """Build the library in the current folder, which `build_folder.prepare` has filled."""
    _set_environment(compilation)
    logging.disable(logging.WARNING)  # or the log starts with a complaint that there is no GPU
    from torch.utils import cpp_extension

    _leave_torch_out(cpp_extension)
    # The folder is new and this build's alone, so torch's lock in it is never stale or contended.
    cpp_extension.load(
        NAME,
        [f"{HERE}/{source}" for source in compilation.sources],
        extra_cflags=compilation.host_flags,
        extra_cuda_cflags=compilation.cuda_flags,
        extra_ldflags=["-Llib", *compilation.link_flags],
        build_directory=HERE,
        verbose=True,
        with_cuda=True,
        is_python_module=False,
    )


def _set_environment(compilation: Compilation) -> None:
    os.environ.pop("CC", None)  # which torch would give to nvcc as its host compiler
    os.environ.update(
        PATH=f"{HERE}/bin:{os.environ.get('PATH', os.defpath)}",
        CXX="bin/host-compiler",
        PYTORCH_NVCC="bin/cuda-compiler",
        MAX_JOBS=str(compilation.jobs),
        NINJA_STATUS="$ ",
        LC_ALL="C",  # the diagnosis reads English
        # The flags name the architectures. Older versions of torch add those of this variable all
        # the same, and look for a GPU without it.
        TORCH_CUDA_ARCH_LIST="{}.{}".format(*divmod(compilation.oldest_architecture, 10)),
        # Together, these keep torch from starting the driver.
        CUDA_VISIBLE_DEVICES="",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",
        TORCH_DONT_CHECK_COMPILER_ABI="1",
        TORCH_NO_COMPILER_WRAPPER="1",  # ccache cannot tell which compiler a script runs
    )


def _leave_torch_out(cpp_extension: Any) -> None:
    """Keep torch's headers, macros and libraries from the library, so that it suits any torch.

    torch always links its own libraries and the shared CUDA runtime. Empty archives under their
    names satisfy the linker, even for a torch without CUDA.
    """
    shipped = (path.stem[3:] for path in Path(cpp_extension.TORCH_LIB_PATH).glob("lib*torch*.so"))
    for name in {*_ALWAYS_LINKED, *shipped}:
        Path(f"lib/lib{name}.a").write_text("!<arch>\n")
    cpp_extension.TORCH_LIB_PATH = "lib"
    cpp_extension.CUDA_HOME, cpp_extension.CUDNN_HOME = HERE, None
    cpp_extension.IS_HIP_EXTENSION = False
    cpp_extension.COMMON_NVCC_FLAGS = []
    cpp_extension.include_paths = lambda *_, **__: []
