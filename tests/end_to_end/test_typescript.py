"""The official TypeScript clients, through the proxy to the official TypeScript server."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
from mcp.types import ListRootsResult, Root

from tests.support.programs import SEARCH_PATH, TOOLS, program
from tests.support.proxy import ALLOW_ALL, LEGACY, MODERN, receipt, text_of

SCRIPT = Path(__file__).parents[1] / "support/typescript_client.mjs"


@pytest.mark.parametrize(("generation", "version"), [("v1", LEGACY), ("v2", MODERN)])
def test_calls_lists_reads_and_progress(start_proxy, generation, version):
    upstream = {"command": program("mcp-server-everything"), "args": ["stdio"]}
    proxy = start_proxy(upstreams={"everything": upstream}, policy=ALLOW_ALL, env={"PATH": SEARCH_PATH})
    command = [program("node"), SCRIPT, TOOLS, generation, proxy.url]
    run = subprocess.run(
        command, env={**os.environ, "CALLGATE_KEY": proxy.key}, capture_output=True, text=True, timeout=90
    )
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert report["version"] == version
    assert {"read_file", "get-sum"} < set(report["tools"])
    assert "is 5" in text_of(report["sum"])
    assert "temperature" in report["structured"]["structuredContent"]
    assert report["steps"][:2] == [1, 2]  # the client may drop the last, which arrives with the result
    assert receipt(report["refused"])["rule"] == "files.no-secrets"
    assert report["resource"]["contents"][0]["text"]
    assert report["prompt"]["messages"][0]["role"] == "user"


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_filesystem_server_is_confined_to_the_clients_roots(start_proxy, tmp_path, mode):
    for folder in ("inside", "outside"):
        (tmp_path / "shared" / folder).mkdir(parents=True)
    upstream = {"command": program("mcp-server-filesystem"), "args": [str(tmp_path / "shared")]}
    proxy = start_proxy(upstreams={"fs": upstream}, policy=ALLOW_ALL, backends=[], env={"PATH": SEARCH_PATH})
    proxy.tool_names()

    async def roots(_context):
        await asyncio.sleep(0.3)  # the first call must wait for this
        return ListRootsResult(roots=[Root(uri=(tmp_path / "shared/inside").as_uri())])

    for _ in range(3):
        async with proxy.client(mode, list_roots_callback=roots) as client:
            outside = await client.call_tool("list_directory", {"path": str(tmp_path / "shared/outside")})
            assert "Access denied" in text_of(outside)
