"""Runs one private server for as long as any Callgate process uses it.

It is a small process of its own, and reads its plan from stdin. Each user holds a shared lock on one file, which
the kernel releases however that user ends. So when the keeper gets the lock for itself, the last has gone.
"""

import ctypes
import fcntl
import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

STOP_SECONDS = 30
_PR_SET_PDEATHSIG = 1


def _keep(plan: dict[str, Any]) -> None:
    def end_with_keeper() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, plan["stop_signal"])

    def stop_when_unused() -> None:
        fcntl.flock(users, fcntl.LOCK_EX)  # held to the end, so that a newcomer waits and then starts afresh
        server.send_signal(plan["stop_signal"])
        threading.Event().wait(STOP_SECONDS)
        server.kill()

    with Path(plan["users"]).open() as users:
        server = subprocess.Popen(plan["command"], stdin=subprocess.PIPE, preexec_fn=end_with_keeper, **plan["options"])
        threading.Thread(target=stop_when_unused, daemon=True).start()
        server.communicate(plan["input"].encode())


if __name__ == "__main__":
    _keep(json.load(sys.stdin))
