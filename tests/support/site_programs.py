"""For tests of a site's settings, service and commands."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.gated import Shop
from tests.support.programs import program

# The interpreter of the tests, for commands, wherever it is installed.
PYTHON = str(Path(sys.executable).resolve())
PYTHON_MOUNTS = [] if sys.base_prefix == "/usr" else [sys.base_prefix]


def sandbox_environment():
    """For a proxy that is to find bubblewrap."""
    return {"PATH": os.pathsep.join([os.environ["PATH"], str(Path(program("bwrap")).parent)])}


@contextmanager
def shop_with(folder, demo, policy=None, sites=None, **config):
    """A tests.support.gated.Shop whose demo site has these settings."""
    with ExitStack() as stack:
        sites = {"demo": {"root": "sites/demo", **demo}, **(sites or {})}
        shop = Shop(stack, folder, policy, [], {**config, "sites": sites})
        yield shop
    assert "Traceback" not in shop.proxy.log, shop.proxy.log


def data_of(reply):
    assert reply.text.startswith("{"), reply.text
    return json.loads(reply.text)


def descendants(proxy):
    return psutil.Process(proxy.process.pid).children(recursive=True)


def living(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))
