"""A paid MCP server on the official SDK. It draws a pattern for each scene, into the folder that it is given.

It only names its price. Approvals, balances and links are all the proxy's work.
"""

import hashlib
import struct
import sys
import zlib
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

SITE = Path(sys.argv[1])
PRICE = Path(__file__).with_name("price.txt")
INKS = {"sea": b"\x1b\x4f\x72", "ember": b"\xb0\x3a\x2e"}
PAPER = b"\xfa\xf6\xee"

server = MCPServer("illustrator")


@server.tool()
def quote_batch(scenes: list[str]) -> dict[str, int]:
    """What illustrate_batch would cost, in credits."""
    return {"credits": len(scenes) * int(PRICE.read_text())}


@server.tool()
def illustrate_batch(scenes: list[str], ink: str) -> dict[str, list[str]]:
    """Draw a picture for each scene, and give their paths in the site."""
    if ink not in INKS:
        raise ToolError(f"There is no {ink} ink. Choose from: {', '.join(INKS)}.")
    (SITE / "pictures").mkdir(parents=True, exist_ok=True)
    paths = []
    for scene in scenes:
        seed = hashlib.sha256(f"{ink} {scene}".encode()).digest()
        paths.append(f"pictures/{seed.hex()[:16]}.png")
        (SITE / paths[-1]).write_bytes(pattern(seed, INKS[ink]))
    return {"paths": paths}


def pattern(seed, ink):
    """A PNG of 8 by 8 mirrored tiles, each 32 pixels wide."""
    rows = [b"".join((ink if byte >> bit & 1 else PAPER) * 32 for bit in (0, 1, 2, 3, 3, 2, 1, 0)) for byte in seed[:8]]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 256, 256, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join((b"\0" + row) * 32 for row in rows)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


server.run()
