"""Edits the bakery's site as an agent would. Reads the output of `callgate address show --json` on stdin."""

import asyncio
import html
import json
import sys
from urllib.parse import urljoin

from mcp import Client

MIGRATION = """
CREATE TABLE IF NOT EXISTS products (id serial PRIMARY KEY, name text NOT NULL, price numeric(6, 2) NOT NULL);
CREATE INDEX IF NOT EXISTS products_by_name ON products (name);
"""
PRODUCTS = [{"name": "Rye loaf", "price": "4.50"}, {"name": "Plum tart", "price": "3.20"}]


async def call(client, tool, **arguments):
    """The tool's result. A held call is repeated until a person has decided."""
    shown = None
    while True:
        result = await client.call_tool(tool, arguments)
        link = (result.meta or {}).get("callgate/receipt", {}).get("approval_url")
        if not link:
            return result
        if link != shown:
            print(f"Approve {tool} at {link}")
        shown = link
        await asyncio.sleep(1)


async def edit_site(client, editor):
    async def do(tool, **arguments):
        result = await call(client, tool, **arguments)
        if result.is_error:
            raise RuntimeError(result.content[0].text)
        return result.structured_content

    await do(
        "begin_work",
        request="Put the menu online, and drop the plum tart.",
        agent="agent.py",
        files=["index.html"],
        tables=["products"],
        keys=["menu"],
        deletes=["products"],
    )
    await do("execute_db", sql=MIGRATION)
    _, tart = (await do("insert_rows", table="products", rows=PRODUCTS))["rows"]
    refused = await call(client, "execute_db", sql="CREATE TABLE customers (email text)")
    print("Outside the task:", refused.content[0].text)

    print("Backup:", (await do("create_site_backup", note="Before the tart goes"))["backup"])
    await do("delete_rows", table="products", keys=[{"id": tart["id"]}])

    menu = (await do("select_rows", table="products"))["rows"]
    await do("set_redis", key="menu", value=json.dumps(menu), ttl_seconds=3600)
    print("Cached:", (await do("get_redis", key="menu"))["value"])

    items = "".join(f"<li>{html.escape(row['name'])}: {row['price']}</li>" for row in menu)
    await do("write_file", path="index.html", content=f"<!doctype html><title>Menu</title><ul>{items}</ul>\n")
    commit = (await do("git_commit", message="Put the menu online"))["commit"]
    print("Committed:", commit)
    await do("write_file", path="index.html", content="A slip of the hand\n")
    print("Restored:", *(await do("git_restore", commit=commit, confirm=True))["restored"])

    preview = await do("start_preview")
    print(f"Preview: {preview['url']}\nPress Stop at {editor}")
    while True:
        state = await call(client, "get_preview")  # a Stop ends this call too, if it is running just then
        if not state.is_error and state.structured_content["status"] != "running":
            break
        await asyncio.sleep(1)
    print("The preview has ended:", state.structured_content["status"])
    print("The next change:", (await call(client, "write_file", path="late.txt", content="Late")).content[0].text)


async def main(address):
    async with Client(address) as client:
        try:
            await edit_site(client, editor=urljoin(address, "/editor"))
        except RuntimeError as refusal:
            return str(refusal)


sys.stdout.reconfigure(line_buffering=True)
sys.exit(asyncio.run(main(json.load(sys.stdin)["url"])))
