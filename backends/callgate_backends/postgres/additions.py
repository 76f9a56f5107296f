"""A write that only adds tables and indexes replaces nothing. It needs no dump: dropping them undoes it."""

import msgspec

from callgate_backends.postgres.sessions import Session

Marks = set[tuple[int, str]]  # the rows of `callgate.marks`

# Those that `callgate.marks` covers, and those that only follow them.
_OTHER_CATALOGS = """SELECT FROM pg_catalog.pg_class WHERE oid = ANY (%s::pg_catalog.oid[]) AND relname <> ALL (
    '{pg_class,pg_attribute,pg_attrdef,pg_constraint,pg_index,pg_sequence,pg_trigger,pg_type,pg_depend,pg_shdepend}')"""
_NEW_INDEXES = """SELECT pg_catalog.format('%%I.%%I', r.schema, c.relname)
    FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
    JOIN callgate.relations r ON r.oid = i.indrelid
    WHERE c.oid = ANY (%s::pg_catalog.oid[]) AND r.oid <> ALL (%s::pg_catalog.oid[])"""
_NEW_TABLES = "SELECT quoted FROM callgate.relations WHERE oid = ANY (%s::pg_catalog.oid[])"


class Additions(msgspec.Struct, frozen=True):
    tables: dict[str, str | None]  # by quoted name: a digest of the rows that each was made with
    indexes: list[str]  # on older tables


async def marks(session: Session) -> Marks:
    return set(await session.rows("SELECT * FROM callgate.marks()"))


async def additions_since(session: Session, before: Marks, written: list[int]) -> Additions | None:
    """None if the write did more than add. `written` has the tables and catalogs whose rows it changed."""
    after = await marks(session)
    new = list({owner for owner, _ in after} - {owner for owner, _ in before})
    if not before <= after or {owner for owner, _ in after - before}.difference(new):
        return None
    if await session.rows(_OTHER_CATALOGS, list(set(written).difference(new))):
        return None
    tables = {name: await _digest(session, name) for name in await session.column(_NEW_TABLES, new)}
    return Additions(tables, await session.column(_NEW_INDEXES, new, new))


async def take_back(session: Session, added: Additions) -> list[str]:
    """Gives the tables that no longer held what they were made with."""
    changed = [name for name, digest in added.tables.items() if await _digest(session, name) != digest]
    for kind, names in (("INDEX", added.indexes), ("TABLE", list(added.tables))):
        if names:
            await session.do(f"DROP {kind} IF EXISTS {', '.join(names)}")
    return changed


async def _digest(session: Session, quoted: str) -> str | None:
    [(digest,)] = await session.rows("SELECT callgate.digest(pg_catalog.to_regclass(%s))", quoted)
    return str(digest) if digest else None
