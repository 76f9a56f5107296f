"""One upstream and one round of calls, for each way in to be held to."""

import json
import os
import subprocess
import threading
from pathlib import Path

from tests.support.programs import TOOLS, program
from tests.support.proxy import ALLOW_ALL, MODERN, receipt, text_of
from tests.support.scripted import text_result

POLICY = ALLOW_ALL.removesuffix("]") + ", {id: up.closed, tools: [closed], effect: deny}]"
TOOL_NAMES = ["echo", "release", "routed", "slow"]


def routed_schema(header="Region"):
    return {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": header}}}


def add_tools(upstream):
    """`slow` reports progress, and answers only once `release` has been called."""
    released = upstream.released = threading.Semaphore(0)

    def slow(request, emit):
        params = {"progressToken": request["params"]["_meta"]["progressToken"], "progress": 1}
        emit({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
        return text_result("released" if released.acquire(timeout=10) else "never released")

    upstream.tool("release", lambda *_: released.release() or text_result("ok"))
    upstream.tool("routed", schema=routed_schema())
    upstream.tool("slow", slow)
    upstream.tool("closed")
    return upstream


async def check_python_client(client, upstream):
    async def on_progress(*_):
        upstream.released.release()

    assert sorted(tool.name for tool in (await client.list_tools()).tools) == TOOL_NAMES
    assert text_of(await client.call_tool("slow", {}, progress_callback=on_progress)) == "released"
    assert json.loads(text_of(await client.call_tool("routed", {"region": "서울"}))) == {"region": "서울"}
    assert receipt(await client.call_tool("closed", {}))["rule"] == "up.closed"


def check_typescript_client(generation, *arguments, env):
    command = [program("node"), Path(__file__).with_name("typescript_ways_in.mjs"), TOOLS, generation, *arguments]
    done = subprocess.run(command, env={"PATH": os.environ["PATH"], **env}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["version"] == (MODERN if generation == "v2" else None)
    assert (sorted(report["tools"]), report["steps"], text_of(report["slow"])) == (TOOL_NAMES, [1], "released")
    assert json.loads(text_of(report["routed"])) == {"region": "서울"}
    assert receipt(report["refused"])["rule"] == "up.closed"
