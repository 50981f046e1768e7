import subprocess
from pathlib import Path

import pytest

from torchdali.native.abi import CSRC


def test_our_nvdec_declarations_match_nvidias_header():
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{CSRC}"]
    result = subprocess.run(
        [*command, Path(__file__).with_name("cuvid_abi.cpp")], capture_output=True, text=True
    )
    if "ffnvcodec/dynlink_cuda.h: No such file" in result.stderr:
        pytest.skip("needs FFmpeg's nv-codec-headers, such as Debian's libffmpeg-nvenc-dev")
    assert result.returncode == 0, result.stderr
