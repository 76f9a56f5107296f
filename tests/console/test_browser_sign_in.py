import pytest

from tests.support.browser import browser_fixture, overflows, sign_in, sign_in_as, tab  # noqa: F401
from tests.support.console import SIGN_IN, signed_in, words_of

pytestmark = pytest.mark.anyio


async def test_the_password_leads_to_the_page_that_was_asked_for(browser, start_proxy):
    proxy = start_proxy(sign_in=SIGN_IN)
    async with tab(browser, phone=True) as page, proxy.client() as client:
        await sign_in(page, proxy, "/profile")
        assert page.url == f"{proxy.base_url}/profile"
        assert not await overflows(page)
        assert (await client.list_tools()).tools
        await sign_in_as(page, proxy, "ana@example.com", {"demo": "owner"})
        await page.reload()
        assert "ana@example.com" in await page.inner_text("main")
    with signed_in(proxy) as admin, signed_in(proxy, "bob@example.com", {"demo": "approver"}) as bob:
        assert "You are bob@example.com" in words_of(bob.get("/profile"))
        assert admin.submit("/logout").url.path == "/login"
