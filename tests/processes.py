"""Starting the tests' own programs."""

import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def python(*arguments, environment=None, **options):
    command = [sys.executable, *map(str, arguments)]
    options = {"cwd": ROOT, "capture_output": True, "text": True, "timeout": 300, **options}
    return subprocess.run(command, env=os.environ | (environment or {}), **options)


def torchrun(*arguments, environment=None, **options):
    """Two ranks, which meet on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    place = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    environment = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **(environment or {})}
    return python(
        "-m", "torch.distributed.run", *place, *arguments, environment=environment, **options
    )
