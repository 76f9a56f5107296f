"""The official servers, as entries for `upstreams`, and the commands that are run on a folder of them."""

import json

import pytest
from click.testing import CliRunner

from callgate.cli import main
from tests.support.programs import TOOLS, program


def official_server(name, *args, **settings):
    if name == "filesystem":
        return {"command": program("node"), "args": [program("mcp-server-filesystem"), *map(str, args)], **settings}
    if not (command := TOOLS / f"servers/bin/mcp-server-{name}").exists():
        pytest.skip(f"{command.name} is not installed: see scripts/install-programs")
    return {"command": str(command), "args": list(map(str, args)), **settings}


def run_policy(folder, command, exit_code=0):
    """Gives what `callgate policy COMMAND` printed, parsed if it is JSON."""
    words = ["--config", str(folder / "config.yaml"), "policy", *command.split()]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in words else result.output
