"""The constants and struct layouts of csrc/torchdali.h, read from the header itself."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import numpy.typing as npt

from torchdali.native.sources import CSRC


def _parse(header: str) -> tuple[dict[str, int], dict[str, np.dtype[Any]]]:
    header = re.sub(r"//.*", "", header)
    constants = {name: int(value) for name, value in re.findall(r"TD_(\w+) = (-?\d+)", header)}
    types: dict[str, np.dtype[Any]] = {"int64_t": np.dtype("i8"), "double": np.dtype("f8")}
    for name, body in re.findall(r"struct (\w+) \{(.*?)\};", header, re.DOTALL):
        fields = []
        for declaration in body.split(";")[:-1]:
            kind, field, *length = re.findall(r"\w+", declaration)
            fields.append((field, types[kind], tuple(map(int, length))))
        types[name] = np.dtype(fields)
    return constants, types


CONSTANTS, STRUCTS = _parse((CSRC / "torchdali.h").read_text(encoding="utf-8"))
_RAW = {kind.itemsize: np.dtype(f"V{kind.itemsize}") for kind in STRUCTS.values()}


def raw(structs: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """A view without the fields, which NumPy would copy one by one."""
    return structs.view(_RAW[structs.itemsize])


def take(structs: npt.NDArray[Any], rows: Any) -> npt.NDArray[Any]:
    return raw(structs)[rows].view(structs.dtype)


def address(array: npt.NDArray[Any]) -> int:
    if not array.flags.c_contiguous:
        raise ValueError("the native library takes arrays without gaps")
    return array.ctypes.data
