import random

import pytest

from tests.support.databases import on_both_versions, refused

pytestmark = pytest.mark.anyio

SCHEMA = """
CREATE TABLE users (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE, edits int DEFAULT 0,
    loud text GENERATED ALWAYS AS (upper(name)) STORED);
CREATE TABLE posts (id int PRIMARY KEY, author int REFERENCES users ON DELETE CASCADE,
    reply_to int REFERENCES posts ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE log (line text); CREATE TABLE long_log (more text) INHERITS (log);
CREATE TABLE parts (n int PRIMARY KEY) PARTITION BY RANGE (n);
CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (5);
CREATE TABLE high PARTITION OF parts DEFAULT;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO public.log VALUES ('edit'); NEW.edits = OLD.edits + 1; RETURN NEW; END $$;
CREATE TRIGGER note BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO users (name) VALUES ('kim'), ('lee'), ('park'); INSERT INTO posts VALUES (1, 1, NULL), (2, 2, 1), (3, 1, 2);
INSERT INTO log VALUES ('edit'), ('edit'); INSERT INTO long_log VALUES ('edit', E'a\\n\\\\.\\n'), ('\\.', '\\.');
INSERT INTO parts VALUES (1), (7);
"""
WRITES = [
    "DELETE FROM users WHERE name = 'kim'",
    "UPDATE users SET name = name || id",
    "UPDATE posts SET id = id + 10",
    "DELETE FROM log",
    "UPDATE log SET line = 'other'",
    "UPDATE parts SET n = n + 10",
    "WITH u AS (INSERT INTO users DEFAULT VALUES RETURNING id) INSERT INTO posts SELECT 1000 * id, id FROM u",
    "DELETE FROM users WHERE name = 'lee'; INSERT INTO users (name) VALUES ('lee')",
]


@pytest.fixture
def site(db):
    db.prepare(SCHEMA)
    return db


async def everything(db):
    tables = ["users", "posts", "ONLY log", "long_log", "low", "high"]
    return [await db.values(f"SELECT t::text FROM {table} t ORDER BY 1") for table in tables]


@on_both_versions
async def test_any_run_of_writes_is_undone_exactly_from_the_last_to_the_first(site):
    chance, history = random.Random(1), []
    for sql in [*WRITES, *chance.choices(WRITES, k=8)]:
        before = await everything(site)
        if backup := (await site.execute_db(sql)).get("backup"):
            history.append((backup, before))
    assert len(history) > len(WRITES)
    for backup, before in reversed(history):
        await site.backend.restore_write(backup)
        assert await everything(site) == before
    assert (await site.update_rows(table="users", rows=[{"id": 1, "name": "k"}]))["rows"][0]["edits"] == 1


@pytest.mark.parametrize(
    ("write", "since", "named"),
    [
        ("UPDATE posts SET author = 3 WHERE id = 3", "UPDATE posts SET reply_to = 1 WHERE id = 3", "posts (3,3,1)"),
        ("UPDATE posts SET author = 3 WHERE id = 3", "DELETE FROM posts WHERE id = 3", "posts (3,3,2)"),
        ("DELETE FROM posts WHERE id = 3", "INSERT INTO posts VALUES (3, 2)", "posts (3,2,)"),
        ("INSERT INTO users (name) VALUES ('new')", "INSERT INTO posts VALUES (9, 4)", "posts (9,4,)"),
    ],
)
async def test_rows_changed_since_are_named_and_overwritten_only_on_demand(site, write, since, named):
    at_first = await everything(site)
    backup = (await site.execute_db(write))["backup"]
    site.prepare(since)
    changed = await everything(site)
    with refused("CHANGED_SINCE", named):
        await site.backend.restore_write(backup)
    assert await everything(site) == changed
    assert named in await site.backend.restore_write(backup, overwrite=True)
    assert await everything(site) == at_first
    await site.backend.restore_write((await site.backend.write_backups())[0].id)
    assert await everything(site) == changed


@on_both_versions
async def test_a_dump_brings_back_tables_and_refuses_to_take_back_later_writes_unasked(site):
    site.prepare("CREATE EXTENSION citext; CREATE SCHEMA s; CREATE TABLE s.big AS SELECT repeat('한\\.', 200000) AS c")
    at_first = await everything(site)
    rows = (await site.execute_db("DELETE FROM posts WHERE id = 3"))["backup"]
    dump = (await site.execute_db("TRUNCATE log; ALTER TABLE posts DROP reply_to; DROP TABLE s.big"))["backup"]
    with refused("CHANGED_SINCE", "The columns of `posts` have changed"):
        await site.backend.restore_write(rows)
    later = (await site.execute_db("CREATE VIEW names AS SELECT name FROM users"))["backup"]
    with refused("CHANGED_SINCE", later):
        await site.backend.restore_write(dump)
    assert later in await site.backend.restore_write(dump, overwrite=True)
    await site.backend.restore_write(rows)
    assert await everything(site) == at_first
    assert await site.values("SELECT c = repeat('한\\.', 200000), to_regclass('names') FROM s.big") == [(True, None)]
    assert (await site.insert_rows(table="users", rows=[{"name": "next"}]))["rows"][0]["id"] == 4


async def test_a_snapshot_is_restored_whole_or_not_at_all(site, tmp_path):
    at_first = await everything(site)
    await site.backend.snapshot(tmp_path)
    await site.execute_db("DELETE FROM users")
    await site.backend.restore(tmp_path)
    assert await everything(site) == at_first
    await site.execute_db("DELETE FROM log")
    changed, dump = await everything(site), tmp_path / "database.dump"
    dump.write_bytes(dump.read_bytes()[:-60])
    with refused("BACKUP_DAMAGED"):
        await site.backend.restore(tmp_path)
    assert await everything(site) == changed
    with refused("NO_SUCH_BACKUP"):
        await site.backend.restore_write("../other")
