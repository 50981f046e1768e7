"""`torchdali doctor`: each part of the installation, tried, with a remedy where it fails.

The checks run in a child process, so a library that crashes or hangs costs one line.
"""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Iterator

from torchdali.cli.doctor.checks import CHECKS
from torchdali.cli.doctor.finding import FAILED, Finding

_CHILD = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from torchdali.cli.doctor.checks import serve; serve(json.loads(sys.argv[2]))"
)
_INDENT = " " * 21


def doctor(as_json: bool) -> int:
    findings = {}
    for name, finding in _each_finding():
        findings[name] = finding
        if not as_json:
            text = finding.detail + (f"\nremedy: {finding.remedy}" if finding.remedy else "")
            text = text.replace("\n", f"\n{_INDENT}")
            print(f"{finding.status:<8} {name:<11} {text}", flush=True)
    works = all(finding.status != FAILED for finding in findings.values())
    if as_json:
        listed = [{"name": name, **finding._asdict()} for name, finding in findings.items()]
        print(json.dumps({"ok": works, "checks": listed}, indent=1))
    return 0 if works else 1


def _each_finding() -> Iterator[tuple[str, Finding]]:
    statuses: dict[str, str] = {}
    while len(statuses) < len(CHECKS):
        command = [sys.executable, "-c", _CHILD, json.dumps(sys.path), json.dumps(statuses)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
            for line in child.stdout or ():
                if line.startswith(b'["'):  # a sitecustomize may print too
                    name, *fields = json.loads(line)
                    statuses[name] = (finding := Finding(*fields)).status
                    yield name, finding
        for name in [name for name in CHECKS if name not in statuses][:1]:
            statuses[name] = FAILED
            yield name, Finding(FAILED, _end_of(child.returncode), CHECKS[name].remedy)


def _end_of(status: int) -> str:
    if status == -signal.SIGALRM:
        return "it hangs"
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"it ends the process ({how})"
