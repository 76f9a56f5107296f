"""Starting a program for the length of a run, and reading what it has used."""

import ctypes
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

_START_SECONDS = 60
_LIBC = ctypes.CDLL(None)


def cpu_seconds(process: psutil.Process) -> float:
    """User and system time of all its threads, and of its children, living or ended."""
    return cpu_of([process, *process.children(recursive=True)])


def cpu_of(processes: list[psutil.Process]) -> float:
    """With the children that they have waited for."""
    total = 0.0
    for one in processes:
        with suppress(psutil.NoSuchProcess, OSError):
            times, clock = one.cpu_times(), ctypes.c_int()
            # Linux gives psutil steps of 10 ms, but its clock for a process counts nanoseconds.
            has_clock = sys.platform == "linux" and _LIBC.clock_getcpuclockid(one.pid, ctypes.byref(clock)) == 0
            own = time.clock_gettime(clock.value) if has_clock else times.user + times.system
            total += own + times.children_user + times.children_system
    return total


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[psutil.Process]:
    process = subprocess.Popen(command, cwd=Path(__file__).parents[1], **options)
    try:
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()


@contextmanager
def listening_module(*words: str) -> Iterator[tuple[psutil.Process, int]]:
    """And its port. The socket listens before the process starts, so a first call simply waits for it."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        descriptor = listener.fileno()
        with running([sys.executable, "-m", *words, str(descriptor)], pass_fds=[descriptor]) as process:
            port = listener.getsockname()[1]
            listener.close()
            yield process, port


def wait_for_port(process: psutil.Process, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise RuntimeError(f"{process.name()} did not start.")
