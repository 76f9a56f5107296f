"""Writes a story and has it illustrated. Reads the output of `callgate address show --json` on stdin."""

import asyncio
import json
import sys

from mcp import Client

SCENES = ["The ferry leaves at dawn", "A storm takes the mast", "Landfall"]


def receipt(result):
    return (result.meta or {}).get("callgate/receipt", {})


async def illustrate(client, **arguments):
    """Repeats the held call until a person has decided. A new price brings a new link."""
    links = set()
    while link := receipt(result := await client.call_tool("illustrate_batch", arguments)).get("approval_url"):
        if link not in links:
            print(f"Approve the batch in {arguments['ink']} ink at {link}")
            links.add(link)
        await asyncio.sleep(1)
    return result


async def main(address):
    async with Client(address) as client:

        async def ask(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        cards = [{"title": scene} for scene in SCENES]
        work = await ask("create_document", title="The crossing", text="Mira bought the last ticket.", cards=cards)
        print("Created:", work["documentId"])

        quote = (await ask("quote_batch", scenes=SCENES))["credits"]
        print(f"Quote: {quote} credits")
        too_dear = await illustrate(client, scenes=SCENES, ink="sea", maxCredits=quote - 1)
        print("With a lower maxCredits:", too_dear.content[0].text)
        failed = await illustrate(client, scenes=SCENES, ink="gold", maxCredits=quote)
        print("In gold:", failed.content[0].text)
        batch = await illustrate(client, scenes=SCENES, ink="sea", maxCredits=quote)
        if batch.is_error:
            return batch.content[0].text
        print(f"Charged: {receipt(batch)['charged']} credits")

        paths = batch.structured_content["paths"]
        for path in paths:
            link = await ask("get_media_link", path=path)
            print(f"Picture until {link['expires_at']}: {link['url']}")

        change = {"summary": "List the pictures", "append": "\n\nPictures: " + ", ".join(paths)}
        target = {"documentId": work["documentId"], "expectedRevision": work["revision"]}
        proposal = await client.call_tool("propose_changes", target | change)
        print("Apply the proposal at", receipt(proposal)["approval_url"])
        return 0


sys.stdout.reconfigure(line_buffering=True)
sys.exit(asyncio.run(main(json.load(sys.stdin)["url"])))
