"""What the README promises, with the official client and the official filesystem server."""

import base64
import time
from contextlib import closing

import pytest
from mcp.shared.exceptions import MCPError

from callgate.config import load_config
from callgate.identity.addresses import todays_address
from tests.support.programs import SEARCH_PATH, program
from tests.support.proxy import MODES, receipt, running_proxy, text_of
from tests.support.state import open_store

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("mode", [*MODES, "auto"])]

POLICY = """
tools:
  - upstream: project
    match: [read_text_file, list_directory]
    access: read
    arguments: {path: path}
rules:
  - id: project.read
    tools: [read_text_file, list_directory]
    when: {upstream: project}
    effect: allow
  - id: project.no-secrets
    when:
      upstream: project
      facts.paths: {any: {glob: {list: secret_files}}}
    effect: deny
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "notes.txt").write_text("from the project")
    (folder / ".env").write_text("TOKEN=1")
    (folder / "innocent.txt").symlink_to(".env")
    return folder


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, project):
    upstream = {"command": program("mcp-server-filesystem"), "args": [str(project)], "prefix": "project_"}
    options = {"upstreams": {"project": upstream}, "policy": POLICY, "env": {"PATH": SEARCH_PATH}}
    with running_proxy(tmp_path_factory.mktemp("proxy"), **options) as proxy:
        yield proxy


async def refusal_of(client):
    """The error with which a client is turned away, be it at the handshake or at its first request."""
    with pytest.raises((ExceptionGroup, MCPError)) as caught:
        async with client as connected:
            await connected.list_tools()
    error = caught.value
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error.error


async def test_lists_the_built_in_tools_and_only_the_allowed_ones_of_the_upstream(proxy, mode):
    async with proxy.client(mode, url=proxy.address()) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert {"read_file", "write_file", "delete_file"} < names
    assert {name for name in names if name.startswith("project_")} == {
        "project_read_text_file",
        "project_list_directory",
    }


async def test_writes_and_reads_a_file(proxy, mode):
    async with proxy.client(mode, url=proxy.address()) as client:
        assert not (await client.call_tool("write_file", {"path": f"{mode}/안녕.txt", "content": "hi\r\n"})).is_error
        assert text_of(await client.call_tool("read_file", {"path": f"{mode}/안녕.txt"})) == "hi\r\n"
    assert (proxy.root / mode / "안녕.txt").read_bytes() == b"hi\r\n"


async def test_calls_the_filesystem_server(proxy, project, mode):
    async with proxy.client(mode) as client:
        result = await client.call_tool("project_read_text_file", {"path": str(project / "notes.txt")})
    assert text_of(result) == "from the project"


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("read_file", {"path": "../../config.yaml"}, "baseline.path"),
        ("write_file", {"path": ".env", "content": "A=1"}, "files.no-secrets"),
        ("write_asset", {"path": "a.exe", "content": base64.b64encode(b"MZ").decode()}, "assets.extensions"),
        ("move_file", {"source": "a.png", "destination": "a.js"}, "assets.rename"),
        ("project_read_text_file", {"path": "{project}/../notes.txt"}, "baseline.path"),
        ("project_read_text_file", {"path": "notes.txt"}, "baseline.path"),
        ("project_read_text_file", {"path": "{project}/.env"}, "project.no-secrets"),
        ("project_read_text_file", {"path": "{project}/innocent.txt"}, "project.no-secrets"),
        ("project_write_file", {"path": "{project}/new.txt", "content": "a"}, "project.no-secrets"),
    ],
)
async def test_a_refusal_names_its_rule_and_the_session_lives_on(proxy, project, mode, tool, arguments, rule):
    async with proxy.client(mode) as client:
        result = await client.call_tool(tool, {key: value.format(project=project) for key, value in arguments.items()})
        assert result.is_error
        assert (receipt(result)["status"], receipt(result)["rule"]) == ("denied", rule)
        assert f"`{rule}`" in text_of(result)
        assert not (await client.call_tool("list_files", {})).is_error


async def test_a_foreign_origin_is_refused(proxy, mode):
    error = await refusal_of(proxy.client(mode, headers={"Origin": "https://evil.example"}))
    assert (error.data["code"], error.data["rule"]) == ("ORIGIN_NOT_ALLOWED", "baseline.origin")


async def test_yesterdays_address_is_refused(proxy, mode):
    config = load_config(proxy.folder / "config.yaml")
    with closing(open_store(config.state_dir)) as store:
        yesterday = todays_address(store, config, "demo", "admin", time.time() - 86_400)
    error = await refusal_of(proxy.client(mode, url=f"{proxy.url}/{yesterday.url.rpartition('/')[2]}"))
    assert (error.data["code"], error.data["rule"]) == ("MCP_ADDRESS_EXPIRED", "baseline.key")
    assert error.data["site_name"] == "Demo site"
    assert error.data["expires_at"].endswith("T15:00:00Z")  # midnight in Seoul
