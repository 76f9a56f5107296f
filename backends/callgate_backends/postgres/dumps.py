"""The site's whole database, to a file and back. Both run as the site's role, because a dump holds the site's code."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from callgate_backends.descriptors import close_others_at_exec
from callgate_backends.postgres.sessions import Session, Sessions
from callgate_backends.servers.access import Servers
from callgate_backends.toolkit import ToolError

log = logging.getLogger("callgate")

_CHUNK_BYTES = 2**18
# What pg_restore writes for psql, or for a server as new as itself. The lock timeout stays the session's.
_NOT_FOR_US = (b"\\restrict ", b"\\unrestrict ", b"SET transaction_timeout = 0;", b"SET lock_timeout = 0;")
_FUNCTIONS_WITHOUT_PATH = """SELECT oid::regprocedure::text FROM pg_proc
    WHERE proowner = to_regrole(current_user::text) AND prokind = 'f'
    AND NOT EXISTS (SELECT FROM unnest(proconfig) setting WHERE starts_with(setting, 'search_path='))"""


class Dumps:
    def __init__(self, sessions: Sessions, servers: Servers) -> None:
        self._sessions, self._servers = sessions, servers

    async def save(self, session: Session, path: Path, free_bytes: int = 0) -> int:
        """Gives the file's size, once it is on the disk. It locks out no reader and no change of rows."""
        address = conninfo_to_dict(await self._sessions.conninfo())
        password = str(address.pop("password"))
        options = ["--format=custom", "--compress=1", "--exclude-schema=callgate", "--lock-wait-timeout=30s", "-w"]
        options += [f"--role={session.tenant.owner}", f"--dbname={make_conninfo('', **address)}", f"--file={path}"]
        try:
            await asyncio.to_thread(path.parent.mkdir, mode=0o700, parents=True, exist_ok=True)
            async with self._program(session, "pg_dump", options, PGPASSWORD=password):
                pass
            size, free = await asyncio.to_thread(lambda: (path.stat().st_size, shutil.disk_usage(path).free))
        except OSError as error:
            raise ToolError("CANNOT_BACK_UP", f"The backup could not be written: {error.strerror}.") from None
        if free < free_bytes:
            raise ToolError("CANNOT_BACK_UP", "The disk is too full for a backup, so nothing was changed.")
        return size

    async def load(self, session: Session, path: Path) -> None:
        """Replaces all that the site has, inside the session's transaction.

        pg_restore would do it in a transaction of its own, and would leave what was made after the dump.
        """
        await session.do("DROP OWNED BY CURRENT_USER CASCADE; CREATE SCHEMA IF NOT EXISTS public")
        await self._load_section(session, path, "pre-data")
        async with functions_on_site_path(session):
            await self._load_section(session, path, "data")
            await self._load_section(session, path, "post-data")

    async def _load_section(self, session: Session, path: Path, section: str) -> None:
        options = ["--no-owner", f"--section={section}", "--file=-", str(path)]
        async with self._program(session, "pg_restore", options) as script:
            await _play(session, script, has_rows=section == "data")

    @asynccontextmanager
    async def _program(
        self, session: Session, name: str, options: list[str], **variables: str
    ) -> AsyncIterator[asyncio.StreamReader]:
        program = await self._servers.postgres_program(name, session.connection.info.server_version // 10_000)
        inherited = {key: value for key, value in os.environ.items() if key.startswith("PG") or key == "HOME"}
        process = await asyncio.create_subprocess_exec(
            program,
            *options,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            env=inherited | variables,
            limit=_CHUNK_BYTES,
            preexec_fn=close_others_at_exec,
        )
        assert process.stdout is not None
        assert process.stderr is not None
        complaint = asyncio.ensure_future(process.stderr.read())
        try:
            yield process.stdout
            if await process.wait():
                log.warning("%s failed: %s", name, (await complaint).decode(errors="replace")[:2000].strip())
                code, job = ("CANNOT_BACK_UP", "saved") if name == "pg_dump" else ("BACKUP_DAMAGED", "read")
                raise ToolError(code, f"The backup could not be {job}, so nothing was changed. The log says why.")
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await asyncio.gather(process.stdout.read(), complaint, process.wait(), return_exceptions=True)


@asynccontextmanager
async def functions_on_site_path(session: Session) -> AsyncIterator[None]:
    """Checks, generated columns and indexes call functions that expect the site's search path.

    A dump's script has none, and from PostgreSQL 17 on neither has the building of an index.
    """
    functions = await session.column(_FUNCTIONS_WITHOUT_PATH)
    await session.do("".join(f"ALTER FUNCTION {one} SET search_path = public;" for one in functions))
    yield
    await session.do("".join(f"ALTER FUNCTION {one} RESET search_path;" for one in functions))


async def _play(session: Session, script: asyncio.StreamReader, *, has_rows: bool) -> None:
    """Does psql's job. psql itself would also obey a `\\!` that the site had got into the script."""
    pending: list[bytes] = []
    key = b""
    while line := await _line(script):
        if not key and line.startswith(_NOT_FOR_US[0]):
            key = line.split()[1]
        if line.startswith(_NOT_FOR_US) and (len(pending) < 20 or line.split()[1] == key):
            continue
        pending.append(line)
        if has_rows and line.endswith(b" FROM stdin;\n"):
            earlier, _, command = b"".join([b"\n", *pending]).rpartition(b"\nCOPY ")
            await session.connection.execute(earlier)
            await _copy_rows(session, b"COPY " + command, script)
            pending = []
        elif has_rows and line.startswith(b"SELECT pg_catalog.lowrite("):  # a large object comes in many of these
            await session.connection.execute(b"".join(pending))
            pending = []
    await session.connection.execute(b"".join(pending))


async def _line(script: asyncio.StreamReader) -> bytes:
    parts: list[bytes] = []
    while True:
        try:
            return b"".join([*parts, await script.readuntil(b"\n")])
        except asyncio.IncompleteReadError as end:
            return b"".join([*parts, end.partial])
        except asyncio.LimitOverrunError as overrun:
            parts.append(await script.readexactly(overrun.consumed))


async def _copy_rows(session: Session, command: bytes, script: asyncio.StreamReader) -> None:
    """Up to the line `\\.`. In the rows, a backslash is doubled and a line break is escaped."""
    async with session.connection.cursor().copy(command) as copy:
        tail = b"\n"
        while True:
            try:
                chunk, at_mark = await script.readuntil(b"\\.\n"), True
            except asyncio.LimitOverrunError as overrun:
                chunk, at_mark = await script.readexactly(overrun.consumed), False
            except asyncio.IncompleteReadError:
                raise ToolError("BACKUP_DAMAGED", "The backup ends too early, so nothing was changed.") from None
            tail = (tail + chunk[-4:])[-4:]
            if at_mark and tail == b"\n\\.\n":
                await copy.write(chunk[:-3])
                return
            await copy.write(chunk)
