"""The whole story, with real parts only: Chromium, an OpenID provider, the official client and two official servers."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.browser import browser_fixture, sign_in, sign_in_through, tab  # noqa: F401
from tests.support.console import give_roles
from tests.support.identity_provider import running_provider
from tests.support.programs import program
from tests.support.proxy import MODERN, receipt, running_proxy, text_of

pytestmark = pytest.mark.anyio

POLICY = """
tools:
  - {upstream: project, match: edit_file, arguments: {path: path}}
rules:
  - {id: project.use, tools: [edit_file], when: {upstream: project}, effect: allow}
  - {id: project.edits, tools: [edit_file], effect: approve, message: A person checks every edit.}
  - {id: slow.use, tools: [trigger-long-running-operation], when: {upstream: slow}, effect: allow}
"""
WAYS = [("password", MODERN), ("provider", "legacy")]


@pytest.fixture(scope="module")
def provider():
    with running_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def proxy(provider, project, tmp_path_factory):
    upstreams = {
        "project": {"command": program("mcp-server-filesystem"), "args": [str(project)]},
        "slow": {"command": program("mcp-server-everything"), "args": ["stdio"]},
    }
    options = {"upstreams": upstreams, "backends": ["work"], "sign_in": provider.sign_in_settings()}
    with running_proxy(tmp_path_factory.mktemp("proxy"), policy=POLICY, **options) as proxy:
        give_roles(proxy, "owner@example.com", {"demo": "owner"})
        yield proxy


@pytest.mark.parametrize(("way", "mode"), WAYS)
async def test_a_person_approves_one_call_and_stops_another(browser, provider, proxy, project, way, mode):
    tally = project / f"{way}.txt"
    tally.write_text("runs: .")
    edit = {"path": str(tally), "edits": [{"oldText": ".", "newText": "I."}]}
    async with tab(browser) as page, proxy.client(mode, key=proxy.issue_key(f"agent-{way}")) as client:
        asked = receipt(await client.call_tool("edit_file", edit))
        assert (asked["status"], asked["rule"], tally.read_text()) == ("approval_required", "project.edits", "runs: .")

        path = asked["approval_url"].removeprefix(proxy.base_url)
        await (
            sign_in(page, proxy, path)
            if way == "password"
            else sign_in_through(provider, page, proxy, "owner@example.com", path)
        )
        await expect(page.get_by_text("A person checks every edit.")).to_be_visible()
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_text("It runs once")).to_be_visible()
        assert tally.read_text() == "runs: ."

        results = await asyncio.gather(*(client.call_tool("edit_file", edit) for _ in range(5)))
        assert (sum(not result.is_error for result in results), tally.read_text()) == (1, "runs: I.")
        await expect(page.get_by_text("It has run, and cannot run again.")).to_be_visible()
        assert receipt(await client.call_tool("edit_file", edit))["approval_url"] != asked["approval_url"]

        await client.call_tool("begin_work", {"request": f"Take your time, {way}"})
        running = asyncio.create_task(client.call_tool("trigger-long-running-operation", {"duration": 120}))
        await page.goto(f"{proxy.base_url}/editor")
        worker = page.get_by_role("article", name=f"agent-{way}")
        await expect(worker).to_contain_text("trigger-long-running-operation")
        await worker.get_by_role("button", name="Stop").click()
        stopped = await asyncio.wait_for(running, 10)
        assert (receipt(stopped)["code"], "pressed Stop" in text_of(stopped)) == ("WORK_STOPPED", True)
        assert receipt(await client.call_tool("edit_file", edit))["rule"] == "baseline.stopped"

        await page.goto(receipt(await client.call_tool("begin_work", {"request": "Go on"}))["approval_url"])
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_text("It runs once")).to_be_visible()
        assert not (await client.call_tool("begin_work", {"request": "Go on"})).is_error
        assert receipt(await client.call_tool("edit_file", edit))["status"] == "approval_required"
    assert tally.read_text() == "runs: I."
