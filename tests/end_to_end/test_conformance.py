"""The official conformance suite finds the same through the proxy as it does directly."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.programs import SEARCH_PATH, TOOLS, free_port, is_listening, program
from tests.support.proxy import ALLOW_ALL, LEGACY, MODERN, eventually, running_proxy


@pytest.fixture(scope="module")
def server_url():
    source = next(TOOLS.glob("mcp-*/examples/servers/everything-server"), None)
    if source is None:
        pytest.skip("the SDK's example server is not unpacked: see scripts/install-programs")
    port = free_port()
    command = [sys.executable, "-m", "mcp_everything_server", "--port", str(port)]
    with subprocess.Popen(command, cwd=source, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_listening(port), 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def checks(url, revision, folder):
    """Each check's statuses. The suite also logs traffic as checks of the status INFO, whose number is chance."""
    command = [program("conformance"), "server", "--url", url, "--requirements", revision, "-o", folder]
    subprocess.run(command, env={**os.environ, "PATH": SEARCH_PATH}, capture_output=True, timeout=150)
    found = {}
    for report in folder.rglob("checks.json"):
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", report.parent.name)
        for check in json.loads(report.read_text()):
            if check["status"] != "INFO":
                found.setdefault((scenario, check["id"]), []).append(check["status"])
    return found


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_check_for_check(server_url, revision, tmp_path):
    direct = checks(server_url, revision, tmp_path / "direct")
    with running_proxy(
        tmp_path / "proxy", upstreams={"all": {"url": server_url}}, policy=ALLOW_ALL, backends=[]
    ) as proxy:
        proxied = checks(proxy.address(), revision, tmp_path / "proxied")
        assert not [
            entry for entry in proxy.command("audit", "list", "--limit", "1000") if entry["code"] == "POLICY_DENIED"
        ]
    assert sum(statuses.count("SUCCESS") for statuses in direct.values()) > 80
    assert proxied == direct
