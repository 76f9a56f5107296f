"""Finds the programs that scripts/test installs, and ports for them."""

import os
import shutil
import socket
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
TOOLS = REPOSITORY / ".tools"
SEARCH_PATH = os.pathsep.join([str(TOOLS / "conda/bin"), str(TOOLS / "node_modules/.bin"), os.environ["PATH"]])


def program(name):
    """The program's path. Without it the test skips, which fails the run when CI=true."""
    return shutil.which(name, path=SEARCH_PATH) or pytest.skip(f"{name} is not installed: see scripts/install-programs")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
