"""Starts and ends the process of a stdio upstream, with all that it started in turn."""

import asyncio
import os
import signal
import subprocess
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from functools import cache

from callgate.config import Upstream
from callgate.upstreams import janitor
from callgate.upstreams.channel import ChannelError
from callgate_backends.descriptors import close_others_at_exec

# None is a secret. Without the last four, npx and uvx cannot download on a network that has its own authority.
_INHERITED = (
    "PATH",
    "HOME",
    "LANG",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
)
_GRACE_SECONDS = 1.0


async def start(settings: Upstream, max_line_bytes: int) -> Process:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        process = await asyncio.create_subprocess_exec(
            settings.command,
            *map(str, settings.args),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=settings.cwd,
            env={**inherited, **{name: str(value) for name, value in settings.env.items()}},
            start_new_session=True,
            preexec_fn=close_others_at_exec,
            limit=max_line_bytes,
        )
    except OSError as error:
        reason = f"cannot be started: {error.strerror}; check its `command` and `cwd`"
        raise ChannelError(reason, may_have_run=False) from None
    _tell_janitor(f"+{process.pid}")
    return process


async def stop(process: Process) -> None:
    """Close its input, then ask, then insist."""
    assert process.stdin
    process.stdin.close()
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        janitor.signal_group(process.pid, number)
    _tell_janitor(f"-{process.pid}")


@cache
def _janitor() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-I", "-S", janitor.__file__]
    return subprocess.Popen(command, stdin=PIPE, stdout=subprocess.DEVNULL, bufsize=0, start_new_session=True)


def _tell_janitor(line: str) -> None:
    pipe = _janitor().stdin
    assert pipe
    with suppress(BrokenPipeError):
        pipe.write(f"{line}\n".encode())
