"""For tests of documents and messages, on top of tests.support.gated."""

import json
import random
from uuid import uuid4

from tests.support.gated import shop_fixtures

BACKENDS = ["documents", "messages"]
TEXT = "The ferry left at dawn.\n\nNobody waved from the pier.\n"
CARDS = [{"title": "Departure", "text": "Mara leaves.", "memo": "Needs rain."}, {"title": "Storm"}]
NODES = [{"kind": "memo", "text": "Check the tides."}, {"kind": "character", "title": "Mara", "text": "A pilot."}]


def studio_fixtures(policy=None):
    return shop_fixtures(policy, "", backends=BACKENDS, sites={"other": {"backends": BACKENDS}})


def data(reply):
    assert reply.outcome in ("ok", "replayed"), reply.text
    return json.loads(reply.text)


def novel(chars, seed=1):
    chance = random.Random(seed)
    words = ["".join(chance.choices("aeioulmnrst가나다", k=chance.randint(2, 8))) for _ in range(3000)]
    lines = (" ".join(chance.choices(words, k=chance.randint(20, 120))) + "." for _ in range(chars // 300 + 5))
    return "\n\n".join(lines)[:chars]


class Book:
    """A new work, and its agent's calls about it."""

    def __init__(self, agent, **content):
        self.agent = agent
        content = {"title": "The harbour", "text": TEXT, "cards": CARDS, "nodes": NODES, **content}
        self.id = data(agent("create_document", **content))["documentId"]
        self.page = f"/documents/{self.id}"

    def __call__(self, tool, /, **arguments):
        return self.agent(tool, documentId=self.id, **arguments)

    def read(self, **arguments):
        return data(self("read_document", **arguments))

    def cards(self):
        return data(self("list_plot_cards"))["cards"]

    def nodes(self):
        return data(self("list_canvas_nodes"))["nodes"]

    def memo(self, memo, revision, key=None, card="card-1-1"):
        key = key or uuid4().hex
        return self("write_plot_memo", cardId=card, memo=memo, expectedRevision=revision, idempotencyKey=key)

    def node(self, text, revision, **arguments):
        return self("write_memo_node", text=text, expectedRevision=revision, idempotencyKey=uuid4().hex, **arguments)

    def propose(self, revision=1, **changes):
        return self("propose_changes", expectedRevision=revision, **changes)
