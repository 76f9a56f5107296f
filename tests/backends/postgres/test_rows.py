import pytest

from tests.support.databases import refused

pytestmark = pytest.mark.anyio

STOCK = """CREATE TABLE stock (shop int, item varchar(5), count int NOT NULL DEFAULT 7 CHECK (count >= 0), note text,
    PRIMARY KEY (shop, item)); INSERT INTO stock VALUES (1, 'a', 1), (1, 'b', 2), (2, 'a', 3);
    CREATE TABLE log (n int)"""
AT_FIRST = [(1, "a", 1, None), (1, "b", 2, None), (2, "a", 3, None)]


@pytest.fixture
def stock(db):
    db.prepare(STOCK)
    return db


async def test_rows_are_inserted_changed_read_and_deleted(stock):
    added = await stock.insert_rows(
        table="stock", rows=[{"shop": 3, "item": "c"}, {"shop": 3, "item": "d", "count": 0}]
    )
    assert (added["inserted"], [row["count"] for row in added["rows"]]) == (2, [7, 0])
    changes = [{"shop": 3, "item": "c", "note": "'; DROP TABLE stock; --"}, {"shop": 1, "item": "a", "count": 9}]
    changed = await stock.update_rows(table="public.stock", rows=changes)
    assert (changed["updated"], changed["changed"]) == (2, {"stock": {"inserted": 0, "updated": 2, "deleted": 0}})
    assert (await stock.delete_rows(table="stock", keys=[{"shop": 1, "item": "b"}]))["deleted"] == 1
    found = await stock.select_rows(
        table="stock", columns=["item", "count"], order_by=["count desc"], limit=2, offset=1
    )
    assert (found["rows"], found["truncated"]) == ([{"item": "c", "count": 7}, {"item": "a", "count": 3}], False)
    found = await stock.select_rows(table="stock", where={"shop": 3, "note": None})
    assert [row["item"] for row in found["rows"]] == ["d"]


async def test_bad_input_names_its_cause_and_changes_nothing(stock):
    good, key = {"shop": 1, "item": "a", "count": 5}, {"shop": 1, "item": "a"}
    new = {"shop": 9, "item": "z"}
    for tool, arguments, code, saying in [
        ("update_rows", {"rows": [good, {"shop": 1, "count": 5}]}, "INCOMPLETE_KEY", "row 2 lacks `item`"),
        ("update_rows", {"rows": [{**good, "item": None}]}, "INCOMPLETE_KEY", "(shop, item)"),
        ("update_rows", {"rows": [{**good, "cuont": 1}]}, "UNKNOWN_COLUMN", "Did you mean `count`?"),
        ("update_rows", {"rows": [good, {**good, "item": "x"}]}, "ROW_NOT_FOUND", "row 2"),
        ("update_rows", {"rows": [good, {**good, "shop": "01"}]}, "REPEATED_KEY", "Rows 1 and 2"),
        ("update_rows", {"rows": [key]}, "NOTHING_TO_SET", "Row 1"),
        ("update_rows", {"rows": [{**key, "note": "n"}, {**good, "shop": 2, "count": -1}]}, "SQL_ERROR", "23514"),
        ("delete_rows", {"keys": [{"shop": 1}]}, "INCOMPLETE_KEY", "lacks `item`"),
        ("delete_rows", {"keys": [good]}, "NOT_A_KEY", "`count`"),
        ("delete_rows", {"table": "log", "keys": [{"n": 1}]}, "NO_PRIMARY_KEY", "`log`"),
        ("insert_rows", {"rows": [new, key]}, "SQL_ERROR", "(shop, item)=(1, a) already exists"),
        ("insert_rows", {"rows": [{**new, "item": "too long"}]}, "SQL_ERROR", "value too long"),
        ("insert_rows", {"rows": [{**new, "count": 1.5}]}, "SQL_ERROR", 'integer: "1.5"'),
        ("insert_rows", {"rows": [new, {**new, "note": {}}]}, "INVALID_VALUE", "`note` in row 2 is an object"),
        ("insert_rows", {"rows": [{**new, "note": "\0"}]}, "INVALID_VALUE", "NUL"),
        ("insert_rows", {"table": "Stock", "rows": [new]}, "UNKNOWN_TABLE", "Did you mean `stock`?"),
        ("insert_rows", {"table": "a\0", "rows": [new]}, "INVALID_VALUE", "NUL"),
        ("select_rows", {"table": "callgate.images"}, "UNKNOWN_TABLE", ""),
        ("select_rows", {"order_by": ["1; SELECT"]}, "UNKNOWN_COLUMN", "It has: shop, item"),
        ("select_rows", {"limit": 101}, "TOO_MANY_ROWS", "100 rows at most"),
    ]:
        with refused(code, saying):
            await getattr(stock, tool)(**{"table": "stock", **arguments})
    assert await stock.values("SELECT * FROM stock ORDER BY 1, 2") == AT_FIRST
    assert await stock.backend.write_backups() == []


async def test_any_name_is_only_a_name(db):
    db.prepare(
        """CREATE SCHEMA "내 것"; CREATE TABLE "내 것"."a""b%s'" (t int PRIMARY KEY, "x desc" text, "$1 %" text)"""
    )
    table = "내 것.a\"b%s'"
    await db.insert_rows(table=table, rows=[{"t": 1, "x desc": "b"}, {"t": 2, "x desc": "a"}])
    changed = await db.update_rows(table=table, rows=[{"t": 1, "$1 %": "%s"}])
    assert (await db.select_rows(table=table, order_by=["x desc"]))["rows"][1] == {"t": 1, "x desc": "b", "$1 %": "%s"}
    await db.backend.restore_write(changed["backup"])
    assert (await db.select_rows(table=table))["rows"][0]["$1 %"] is None


async def test_a_preview_shows_the_rows_and_the_write_is_bound_to_them(stock):
    stock.prepare("CREATE TABLE sales (s int, i varchar, FOREIGN KEY (s, i) REFERENCES stock ON DELETE CASCADE)")
    call = {"table": "stock", "keys": [{"shop": 1, "item": "b"}]}
    shown = await stock.backend.preview("delete_rows", call)
    assert shown["before"].splitlines() == ['[{"shop": 1, "item": "b", "count": 2, "note": null}]']
    assert shown["note"] == "Rows of `sales` that depend on these are deleted too."
    stock.prepare("UPDATE stock SET count = 50 WHERE item = 'b'")
    with refused("ROWS_CHANGED"):
        await stock.delete_rows(**call, caller={"revision": shown["revision"]})
    stock.prepare("UPDATE stock SET count = CASE item WHEN 'b' THEN 2 ELSE 50 END")
    assert (await stock.delete_rows(**call, caller={"revision": shown["revision"]}))["deleted"] == 1


async def test_tables_are_listed_and_described(stock):
    stock.prepare("""CREATE TYPE mood AS ENUM ('up', 'down'); CREATE SCHEMA shop; CREATE VIEW shop.v AS SELECT 1 AS one;
        CREATE TABLE days (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, mood mood DEFAULT 'up');
        CREATE TABLE notes (day bigint REFERENCES days); COMMENT ON TABLE days IS 'Diary'""")
    await stock.insert_rows(table="days", rows=[{}])
    tables = (await stock.list_tables())["tables"]
    assert [table["name"] for table in tables] == ["days", "log", "notes", "shop.v", "stock"]
    assert (tables[0]["comment"], tables[3]["kind"]) == ("Diary", "view")
    days = await stock.describe_table(table="days")
    assert days["columns"] == [
        {"name": "id", "type": "bigint", "nullable": False, "generated": "identity, always"},
        {"name": "mood", "type": "mood", "nullable": True, "default": "'up'::mood", "choices": ["up", "down"]},
    ]
    assert (days["primary_key"], days["triggers"], days["referenced_by"][0]["table"]) == (["id"], [], "notes")
