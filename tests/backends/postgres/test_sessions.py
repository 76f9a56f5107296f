import asyncio

import pytest

from callgate_backends.postgres import database
from tests.support.databases import refused
from tests.support.proxy import eventually

pytestmark = pytest.mark.anyio

STUBBORN = """CREATE TABLE t (n int PRIMARY KEY); CREATE FUNCTION stubborn() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    SET statement_timeout = 0; SET client_connection_check_interval = 0;
    FOR n IN 1..20 LOOP BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$"""


async def until_sleepers(db, count):
    sleepers = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    with db.outside() as connection:
        await asyncio.to_thread(eventually, lambda: connection.execute(sleepers).rowcount == count)


async def test_the_deadline_ends_sql_that_lifts_and_catches_timeouts(db, monkeypatch):
    db.prepare(STUBBORN)
    monkeypatch.setattr(database, "READ_SECONDS", 0.3)
    with refused("DATABASE_TIMEOUT", "0.3 seconds"):
        await db.query_db("SELECT stubborn()")
    await until_sleepers(db, 0)


async def test_a_cancelled_write_ends_and_is_rolled_back_while_reads_go_on(db):
    db.prepare(STUBBORN)
    writes = [asyncio.ensure_future(db.execute_db(f"INSERT INTO t VALUES ({n}); SELECT stubborn()")) for n in range(6)]
    try:
        await until_sleepers(db, 4)
        assert await db.values("TABLE t") == []
    finally:
        for write in writes:
            write.cancel()
    await until_sleepers(db, 0)
    await db.insert_rows(table="t", rows=[{"n": 0}])
    assert await db.values("TABLE t") == [(0,)]


async def test_a_connection_is_used_again_with_nothing_left_on_it(db):
    [(process,)] = await db.values("SELECT pg_backend_pid()")
    await db.execute_db("""SET search_path = nowhere; SELECT pg_advisory_lock(1); CREATE TEMP TABLE mine ();
        LISTEN news; PREPARE p AS SELECT 1; DECLARE c CURSOR WITH HOLD FOR SELECT 1; RESET ROLE""")
    left = """SELECT pg_backend_pid(), current_user, current_setting('search_path'), to_regclass('mine'),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT count(*) FROM pg_cursors WHERE name = 'c'), (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_prepared_statements)"""
    assert await db.values(left) == [(process, db.tenant.owner, "public", None, 0, 0, 0, 0)]


async def test_many_writes_at_once_each_get_their_own_backup(db):
    db.prepare("CREATE TABLE t (n int PRIMARY KEY)")
    done = await asyncio.gather(*(db.insert_rows(table="t", rows=[{"n": n}]) for n in range(20)))
    await db.backend.restore_write(done[7]["backup"])
    assert await db.values("SELECT n FROM t ORDER BY n") == [(n,) for n in range(20) if n != 7]


async def test_calls_fail_while_the_database_is_away_and_then_work_again(db, monkeypatch, tmp_path):
    await db.values("SELECT 1")
    sessions = db.backend.database.sessions

    async def nowhere():
        return f"host={tmp_path}"

    with db.outside() as connection:
        connection.execute(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{db.tenant.name}'"
        )
        connection.execute(f"ALTER ROLE {db.tenant.name} PASSWORD 'forgotten'")
    with monkeypatch.context() as away, refused("DATABASE_UNAVAILABLE", "Nothing was changed"):
        away.setattr(sessions, "_admin", nowhere)
        await db.execute_db("CREATE TABLE t ()")
    assert await db.values("SELECT 1") == [(1,)]
