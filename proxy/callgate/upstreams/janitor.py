"""Ends the upstreams' processes even when the proxy is killed outright.

It runs as a small process of its own. The proxy writes it `+ID` and `-ID` for each process group, and when that
pipe closes, whatever is still listed is killed.
"""

import os
import signal
import sys
from contextlib import suppress


def signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _watch() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        signal_group(group, signal.SIGKILL)


if __name__ == "__main__":
    _watch()
