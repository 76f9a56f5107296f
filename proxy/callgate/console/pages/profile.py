"""Who is signed in, and what they may do where."""

from callgate.console.page import EVERYONE, Page, Response, get


async def show(page: Page) -> Response:
    return await page.render("profile.html")


routes = [get("/profile", show, roles=EVERYONE)]
