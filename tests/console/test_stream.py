"""static/stream.js, by which live pages share the browser's six connections."""

import pytest
from playwright.async_api import expect

from tests.support.browser import browser_fixture, open_signed_in, tab  # noqa: F401
from tests.support.proxy import receipt, running_proxy

pytestmark = pytest.mark.anyio

PATIENCE = {"timeout": 30_000}
OUT_OF_SIGHT = "Object.defineProperty(document, 'hidden', {value: true})"  # to Playwright, every tab is in sight


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    policy = "rules: [{id: ask, tools: [write_file], effect: approve}]"
    with running_proxy(tmp_path_factory.mktemp("stream"), policy=policy) as proxy:
        yield proxy


def hold(proxy, name):
    return receipt(proxy.call("write_file", {"path": name, "content": ""}))["approval_url"]


async def another_tab(page, url, script=""):
    other = await page.context.new_page()
    await other.add_init_script(script)
    await other.goto(url)
    return other


async def test_many_windows_all_stay_live_and_leave_room_for_a_decision(proxy, browser):
    async with tab(browser) as page:
        await open_signed_in(page, proxy, "/inbox")
        paths = ["/inbox", "/inbox", "/inbox", "/inbox", "/activity", "/editor"]
        *inboxes, activity, editor = [await another_tab(page, proxy.base_url + path) for path in paths]
        approval = await another_tab(page, hold(proxy, "seen.txt"))
        for one in [page, *inboxes, activity]:
            await expect(one.locator("main")).to_contain_text("seen.txt", **PATIENCE)
        (proxy.root / "late.txt").touch()
        await expect(editor.locator("#tree")).to_contain_text("late.txt", **PATIENCE)
        await approval.get_by_role("button", name="Reject").click()
        await approval.get_by_text("Rejected by admin").wait_for()


async def test_one_of_the_inboxes_that_are_out_of_sight_goes_on_counting(proxy, browser):
    async with tab(browser) as page:
        await open_signed_in(page, proxy, "/profile")
        first, *_ = [await another_tab(page, f"{proxy.base_url}/inbox", OUT_OF_SIGHT) for _ in range(6)]
        await page.goto(hold(proxy, "unseen.txt"))
        await expect(first).to_have_title("(1) Inbox · Callgate", **PATIENCE)
        await page.get_by_role("button", name="Reject").click()
        await expect(first).to_have_title("Inbox · Callgate", **PATIENCE)


async def test_an_inbox_says_when_it_is_behind_and_catches_up(proxy, browser):
    async with tab(browser) as page:
        await page.route("**/inbox/events", lambda route: route.fulfill(status=502))
        await open_signed_in(page, proxy, "/inbox")
        await page.get_by_text("Callgate does not answer").wait_for()
        await page.unroute("**/inbox/events")
        await expect(page.get_by_text("Callgate does not answer")).to_be_hidden(**PATIENCE)
        other = await another_tab(page, f"{proxy.base_url}/profile")
        await other.get_by_role("button", name="Sign out", exact=True).click()
        await page.get_by_text("You are signed out").wait_for()
