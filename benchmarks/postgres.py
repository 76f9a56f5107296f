"""Times the postgres backend's tools on a small and a large table: `python -m benchmarks.postgres [ROWS]`."""

import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from tests.support.proxy import Proxy, running_proxy, text_of
from tests.support.servers import local

SMALL, ROUNDS = 10_000, 31
CREATE = """CREATE TABLE posts (id bigint PRIMARY KEY, title text, body text, price numeric, edited timestamptz);
INSERT INTO posts SELECT n, 'Post ' || n, md5(n::text), n / 7.0, now() FROM generate_series(1, {rows}) n;
ANALYZE posts"""
# The starter policy, but nobody has to approve a deletion.
UNATTENDED = "  - id: postgres.delete"


class Site:
    def __init__(self, proxy: Proxy, name: str, rows: int) -> None:
        self._proxy, self.rows = proxy, rows
        self._options = {"key": proxy.issue_key(site=name), "url": f"{proxy.base_url}/mcp/{name}"}
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.time("", "begin_work", request="Measure", tables=["posts", "tags"], deletes=["posts"])
        self.time("", "execute_db", sql=CREATE.format(rows=rows))

    def time(self, label: str, tool: str, **arguments: Any) -> Any:
        began = time.perf_counter()
        result = self._proxy.call(tool, arguments, **self._options)
        self.seconds[label].append(time.perf_counter() - began)
        assert not result.get("isError"), text_of(result)
        return json.loads(text_of(result))

    def one_round(self, chance: random.Random) -> None:
        keys = [{"id": n} for n in chance.sample(range(1, self.rows + 1), 100)]
        rows = [{**key, "title": "New", "price": "1.50"} for key in keys]
        assert self.time("`update_rows`, 100 rows", "update_rows", table="posts", rows=rows)["backup"]
        assert self.time("`delete_rows`, 100 rows", "delete_rows", table="posts", keys=keys)["backup"]
        assert self.time("`insert_rows`, 100 rows", "insert_rows", table="posts", rows=rows)["backup"]
        update = "UPDATE posts SET title = 'Newer' WHERE id = ANY ($1)"
        self.time("`execute_db`, an UPDATE of 100 rows", "execute_db", sql=update, params=[[key["id"] for key in keys]])
        self.time("`select_rows`, 100 rows", "select_rows", table="posts")
        self.time("`query_db`, `SELECT *` of the table", "query_db", sql="SELECT * FROM posts")


def peak_megabytes(proxy: Proxy) -> float:
    return int(Path(f"/proc/{proxy.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def main(large: int = 1_000_000) -> None:
    backends, chance = ["postgres", "work"], random.Random(1)
    config = {"backends": backends, "postgres": local("postgres"), "sites": {"large": {"backends": backends}}}
    with tempfile.TemporaryDirectory() as folder, running_proxy(Path(folder, "deployment"), **config) as proxy:
        starter = (proxy.folder / "policies/postgres.yaml").read_text()
        proxy.edit_policy(starter.partition(UNATTENDED)[0], "postgres.yaml")
        sites = [Site(proxy, "demo", SMALL), Site(proxy, "large", large)]
        for _ in range(ROUNDS):
            for site in sites:
                site.one_round(chance)
        for site in sites:
            site.time(
                "`execute_db`, CREATE TABLE", "execute_db", sql="CREATE TABLE tags (post bigint REFERENCES posts)"
            )
            site.time("`execute_db`, ADD COLUMN, with its dump", "execute_db", sql="ALTER TABLE posts ADD likes int")
        print(f"| Milliseconds | {SMALL:,} rows | {large:,} rows |\n|---|---|---|")
        for label in filter(None, sites[0].seconds):
            print(f"| {label} | {' | '.join(f'{statistics.median(s.seconds[label]) * 1000:,.0f}' for s in sites)} |")
        before = peak_megabytes(proxy)
        assert sites[1].time("", "query_db", sql="SELECT repeat('x', 300000000)")["truncated"]
        assert sites[1].time("", "query_db", sql="SELECT *, repeat(body, 1000) FROM posts")["truncated"]
        print(f"Peak memory: {before:.0f} MB, and {peak_megabytes(proxy):.0f} MB after a huge value and a huge result")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
