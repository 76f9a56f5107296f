"""For tests of what waits on the event loop."""

import asyncio


async def settle(rounds=20):
    """Lets all that is ready run, and no time pass."""
    for _ in range(rounds):
        await asyncio.sleep(0)
