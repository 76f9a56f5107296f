"""What counts or locks holds when two `callgate serve` share the work: on one node, and as replicas."""

import copy
import secrets
import shutil
from concurrent.futures import wait
from contextlib import ExitStack

import psycopg
import pytest

from callgate.state.secret import SECRET_FILE
from callgate_backends.postgres.provision import Tenant
from tests.support.documents import Book, data
from tests.support.gated import Shop, outcomes
from tests.support.proxy import eventually
from tests.support.receiver import start_receiver_fixture  # noqa: F401
from tests.support.state import new_database

KB = 1000
POLICY = """
rules:
  - id: small-quota
    tools: [write_file, set_redis]
    when: {site: {in: [small, keys]}, facts.added_bytes: {gt: 0}, facts.storage_bytes: {gt: 550000}}
    effect: deny
  - id: database-quota
    when: {site: tables, backend: redis, facts.storage_bytes: {gt: 14000000}}
    effect: deny
"""
SITES = {
    "small": {"root": "sites/small", "backends": ["files", "git"]},
    "keys": {"backends": ["redis", "work"]},
    "tables": {"backends": ["postgres", "redis", "work"]},
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgres_server, redis_server):
    """Its state is in SQLite."""
    servers = {"postgres": postgres_server, "redis": {**redis_server, "namespace": secrets.token_hex(4)}}
    config = {"backends": ["files", "git", "documents", "work"], "sites": SITES, **servers}
    with ExitStack() as stack:
        yield (shop := Shop(stack, tmp_path_factory.mktemp("node"), POLICY, [], config))
    assert "Traceback" not in shop.proxy.log, shop.proxy.log


def in_both(shop, site="demo"):
    agent = shop.agent(site=site)
    return [agent, agent.at(shop.twin)]


def at_once(shop, agents, calls, tool, arguments):
    return list(shop.threads.map(lambda number: agents[number % 2](tool, **arguments(number)), range(calls)))


def test_the_quota_holds_in_a_race_and_follows_the_other_process(shop):
    agents, root = in_both(shop, "small"), shop.proxy.folder / "sites/small"

    def page(number):
        return {"path": f"{number}.txt", "content": secrets.token_hex(50 * KB)}

    for agent in agents:  # each has measured the site
        data(agent("write_file", path="empty.txt", content=""))
    at_once(shop, agents, 16, "write_file", page)
    assert len(list(root.glob("[0-9]*"))) <= 5
    replies = [agents[number % 2]("write_file", **page(number)) for number in range(16, 22)]
    assert (len(list(root.glob("[0-9]*"))), replies[-1].receipt["rule"]) == (5, "small-quota")

    for path in [path.name for path in root.glob("[0-9]*")][:4]:
        shop.approved(agents[0], "delete_file", path=path)
        data(agents[0]("delete_file", path=path))
    data(agents[1]("write_file", **page(30)))
    data(agents[1]("git_commit", message="Two pages, which take over 100 kB more."))
    assert [agents[0]("write_file", **page(number)).outcome for number in (31, 32, 33)] == ["ok", "ok", "POLICY_DENIED"]


def test_the_quota_follows_the_other_process_in_redis_and_in_a_database(shop):
    agents = in_both(shop, "keys")
    agents[0]("begin_work", request="Fill.", keys=list("abcdefg"))
    for agent in agents:
        data(agent("set_redis", key="g", value=""))
    replies = [agents[number % 2]("set_redis", key=key, value="x" * 160 * KB) for number, key in enumerate("abcdef")]
    assert [reply.outcome for reply in replies] == ["ok"] * 3 + ["POLICY_DENIED"] * 3

    first, second = in_both(shop, "tables")
    first("begin_work", request="Import.", tables=["bulk"], keys=["a"])
    data(second("set_redis", key="a", value="x"))
    data(first("execute_db", sql="CREATE TABLE bulk AS SELECT repeat('x', 1000) FROM generate_series(1, 8000)"))
    assert second("set_redis", key="a", value="xx").receipt["rule"] == "database-quota"


def test_racing_writes_lose_nothing_in_any_backend(shop):
    agents = in_both(shop)
    at_once(shop, agents, 8, "write_file", lambda number: {"path": f"{number}.txt", "content": "x"})
    commits = at_once(shop, agents, 8, "git_commit", lambda number: {"message": "One.", "path": f"{number}.txt"})
    assert (outcomes(commits), agents[0]("git_log").text.count("One.")) == ({"ok": 8}, 8)

    book = Book(agents[0])
    revision, other = book.read()["revision"], copy.copy(book)
    other.agent = agents[1]
    memos = list(shop.threads.map(lambda number: [book, other][number % 2].memo(f"{number}", revision), range(8)))
    assert outcomes(memos)["ok"] == book.read()["revision"] - revision == 1

    agents = in_both(shop, "tables")
    agents[0]("begin_work", request="Count.", tables=["hits"])
    data(agents[0]("execute_db", sql="CREATE TABLE hits AS SELECT 1 AS id, 0 AS n"))
    counted = at_once(shop, agents, 10, "execute_db", lambda _: {"sql": "UPDATE hits SET n = n + 1 WHERE id = 1"})
    assert len({data(reply)["backup"] for reply in counted}) == 10
    assert data(agents[1]("query_db", sql="SELECT n FROM hits"))["rows"] == [{"n": 10}]


def test_each_event_is_delivered_once(shop, start_receiver):
    receiver, agents = start_receiver(), in_both(shop)
    added = shop.proxy.command("webhooks", "add", receiver.url, "--site", "demo", "--execute")
    denials = at_once(shop, agents, 40, "write_file", lambda _: {"path": ".env", "content": ""})

    def statuses():
        return [one["status"] for one in shop.proxy.command("webhooks", "deliveries", added["id"], "--limit", "99")]

    eventually(lambda: statuses() == ["delivered"] * 40, 30)
    told = sorted(one.event["data"]["decision_id"] for one in receiver.received)
    assert told == sorted(denial.receipt["decision_id"] for denial in denials)


def other_node(stack, proxy, folder):
    """The same config and master secret, and nothing else of the first's."""
    shutil.copytree(proxy.folder / "policies", folder / "policies")
    shutil.copy(proxy.folder / "config.yaml", folder)
    (folder / ".callgate").mkdir(0o700)
    shutil.copy(proxy.folder / ".callgate" / SECRET_FILE, folder / ".callgate")
    node = copy.copy(proxy)
    node.folder = folder
    node.start()
    stack.callback(node.stop)
    return node


def test_a_restore_waits_for_another_nodes_change_and_turns_its_next_away(tmp_path, postgres_server):
    sites = {"tables": {"backends": ["postgres", "settings", "work"]}}
    config = {"state": {"url": new_database(postgres_server)}, "postgres": postgres_server, "sites": sites}
    with ExitStack() as stack:
        shop = Shop(stack, tmp_path / "first", None, [], config)
        agent = shop.agent(site="tables").at(other_node(stack, shop.proxy, tmp_path / "second"))
        agent("begin_work", request="Count.", tables=["hits"])
        data(agent("execute_db", sql="CREATE TABLE hits (n int PRIMARY KEY)"))
        backups = ["backups", "restore", "--site", "tables", "--execute"]
        made = shop.proxy.command("backups", "create", *backups[2:])["id"]
        tenant = Tenant.of(shop.store.secret("postgres"), "tables").name

        with psycopg.connect(postgres_server["url"], dbname=tenant) as blocker:
            blocker.execute("INSERT INTO hits VALUES (1)")
            writing = shop.threads.submit(agent, "insert_rows", table="hits", rows=[{"n": 1}])
            eventually(lambda: shop.sql("SELECT 1 FROM site_changes WHERE running > 0"))
            restoring = shop.threads.submit(shop.proxy.command, *backups, made)
            eventually(lambda: agent("update_settings", values={"A": "b"}).outcome == "SITE_RESTORING", 60)
            assert not wait([writing, restoring], 0.5).done
            blocker.rollback()
        data(writing.result())
        saved = restoring.result()["saved_as"]

        def rows():
            return data(agent("select_rows", table="hits"))["rows"]

        assert rows() == []
        shop.proxy.command(*backups, saved)
        assert (rows(), agent("update_settings", values={"A": "c"}).outcome) == ([{"n": 1}], "ok")
