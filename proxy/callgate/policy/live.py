"""Keeps the policy in step with its folder. A broken edit leaves the last good policy serving."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from callgate.config.settings import OpaServer
from callgate.editable.problems import LoadError, Problem
from callgate.policy.load import find_files, load_policy, read_files

log = logging.getLogger("callgate")

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 3  # a load may have failed only because the OPA server was away
_DRAIN_SECONDS = 30


class LivePolicy:
    def __init__(self, folder: Path, opa: OpaServer | None) -> None:
        """Raises LoadError."""
        self._folder, self._opa = folder, opa
        self._loaded = self._fingerprint()
        self.current = load_policy(read_files(folder), opa)
        self.problems: list[Problem] = []

    async def watch(self, on_change: Callable[[], Awaitable[None]]) -> None:
        loop = asyncio.get_running_loop()
        seen, tried_at = self._loaded, loop.time()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, await asyncio.to_thread(self._fingerprint)
            retry = self._opa and self.problems and loop.time() > tried_at + _RETRY_SECONDS
            # An editor empties a file before it fills it, so only a folder that has come to rest is read.
            if seen == before and (seen != self._loaded or retry):
                serving = self.current
                await self._reload(seen)
                if self.current.version != serving.version:
                    await on_change()
                tried_at = loop.time()

    async def _reload(self, fingerprint: object) -> None:
        try:
            files = await asyncio.to_thread(read_files, self._folder)
            if fingerprint != await asyncio.to_thread(self._fingerprint):
                return
            policy = await asyncio.to_thread(load_policy, files, self._opa)
        except LoadError as error:
            if error.problems != self.problems:
                log.error(
                    "The edited policy does not load, so version %s still serves.\n%s", self.current.version, error
                )
            self.problems = error.problems
        except Exception:
            log.exception("Loading the edited policy failed, so version %s still serves.", self.current.version)
        else:
            retired, self.current, self.problems = self.current, policy, []
            log.info("Policy version %s is live.", policy.version)
            loop = asyncio.get_running_loop()
            loop.call_later(_DRAIN_SECONDS, loop.run_in_executor, None, retired.rego.close)
        self._loaded = fingerprint

    def _fingerprint(self) -> object:
        try:
            found = [(path, path.stat()) for path in find_files(self._folder)]
        except OSError as error:
            return str(error)
        return [(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found]
