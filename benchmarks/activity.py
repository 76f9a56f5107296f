"""Times the console's activity page on a large log: `python -m benchmarks.activity [ENTRIES]`."""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from callgate.state.chain import Entry, Line, append, line_of
from callgate.state.store import Store
from callgate.state.summaries import summarise_block
from tests.support.console import signed_in
from tests.support.proxy import running_proxy

DAYS = 90
OUTCOMES = {"ok": 80, "failed": 4, "denied": 8, "invalid": 2, "approval_required": 4, "rate_limited": 2}
QUERIES = ["", "range=24h", "outcome=denied", "account=agent-7", "name=tool_3&outcome=failed", "account=nobody"]


def lines(entries: int, now: float) -> Iterator[Line]:
    """20 accounts and 30 tools, evenly mixed, which is hard on summaries."""
    chance, written = random.Random(1), 0
    while True:
        [outcome], tool = chance.choices(list(OUTCOMES), list(OUTCOMES.values())), chance.randrange(30)
        who = ("demo", f"agent-{chance.randrange(20)}", "key_0123456789ab", "127.0.0.1")
        what = ("tools/call", f"tool_{tool}", f"pages/{chance.randrange(999)}.html")
        why = ("", f"rule-{tool % 8}", "0123456789ab", f"{chance.getrandbits(96):024x}", "files")
        for step in ["started", outcome] if outcome in ("ok", "failed") else [outcome]:
            written += 1
            yield line_of(Entry(*who, *what, step, *why), now - DAYS * 86_400 * (1 - written / entries))


def fill(store: Store, entries: int) -> str:
    """Gives a decision id from near the log's beginning."""
    source, decision_id = islice(lines(entries, time.time()), entries), ""
    while batch := list(islice(source, 20_000)):
        decision_id = decision_id or batch[0][-2]
        with store.write() as connection:
            append(connection, batch)
    return decision_id


def main(entries: int = 1_000_000) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        running_proxy(Path(folder, "deployment")) as proxy,
        closing(Store(proxy.folder / ".callgate")) as store,
    ):
        proxy.stop()
        decision_id, began = fill(store, entries), time.process_time()
        while summarise_block(store, "demo"):
            pass
        print(f"Summarising: {(time.process_time() - began) / entries * 1e6:.1f} µs of CPU for each entry")
        proxy.start()
        with signed_in(proxy) as admin:
            for query in [*QUERIES, f"decision_id={decision_id}", f"before={entries // 2}"]:
                replies = [admin.get(f"/activity?{query}").raise_for_status() for _ in range(7)]
                print(f"{statistics.median(one.elapsed.total_seconds() for one in replies) * 1000:6.0f} ms  ?{query}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
