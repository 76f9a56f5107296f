"""Keeps the policy in step with its folder. A broken edit leaves the last good policy serving."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

from callgate.config.settings import OpaServer
from callgate.editable.problems import LoadError, Location, Problem
from callgate.policy.compiled import Policy
from callgate.policy.load import PolicyLoader, fingerprint, read_files

log = logging.getLogger("callgate")

FindDoubts = Callable[[Policy], Iterable[Problem]]  # what loads, but looks like a mistake

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 3  # a load may have failed only because the OPA server was away
_DRAIN_SECONDS = 30


class LivePolicy:
    def __init__(
        self,
        folder: Path,
        opa: OpaServer | None,
        find_doubts: FindDoubts = lambda _: (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Raises LoadError."""
        self._find_doubts, self._clock = find_doubts, clock
        self._folder, self._opa, self._loader = folder, opa, PolicyLoader(opa)
        self._seen = self._loaded = fingerprint(folder)
        self._tried_at = 0.0
        self.current = self._loader.load(files := read_files(folder))
        self._filled, self.file_count, self.live_since = _filled(files), len(files), clock()
        self.doubts: list[Problem] = []
        self._warn(self.current)
        self.problems: list[Problem] = []

    async def watch(self, on_change: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if await self.poll(time.monotonic()):
                    await on_change()
            except Exception:  # or no later edit would go live
                log.exception("Following a policy edit failed. Version %s serves.", self.current.version)

    async def poll(self, now: float) -> bool:
        """Look at the folder once. True if another version is now live."""
        serving = self.current
        before, self._seen = self._seen, await asyncio.to_thread(fingerprint, self._folder)
        retry = self._opa and self.problems and now > self._tried_at + _RETRY_SECONDS
        # An editor empties a file before it fills it, so only a folder that has come to rest is read.
        if self._seen == before and (self._seen != self._loaded or retry):
            self._loaded, self._tried_at = self._seen, now
            await self._reload(self._seen)
        return self.current.version != serving.version

    async def _reload(self, seen: object) -> None:
        try:
            files = await asyncio.to_thread(read_files, self._folder)
            if seen != await asyncio.to_thread(fingerprint, self._folder):
                self._loaded = None
                return
            self._refuse_emptied(files)
            policy = await asyncio.to_thread(self._loader.load, files)
        except LoadError as error:
            if error.problems != self.problems:
                log.error(
                    "The edited policy does not load, so version %s still serves.\n%s", self.current.version, error
                )
            self.problems = error.problems
        else:
            retired, self.current, self.problems = self.current, policy, []
            self._filled, self.file_count = _filled(files), len(files)
            if policy.version != retired.version:
                self.live_since, self.doubts = self._clock(), []
            log.info("Policy version %s is live.", policy.version)
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, self._warn, policy)
            loop.call_later(_DRAIN_SECONDS, loop.run_in_executor, None, retired.rego.close)

    def _refuse_emptied(self, files: Mapping[str, bytes]) -> None:
        """`generate > file` leaves it empty for as long as that runs, which would turn its denies off."""
        if emptied := [path for path in self._filled if files.get(path) == b""]:
            message = "This file has been emptied, as it is while a program writes it."
            advice = "If you mean that, delete it, or leave a comment in it."
            raise LoadError(Problem(Location(path), message, advice) for path in emptied)

    def _warn(self, policy: Policy) -> None:
        doubts = list(self._find_doubts(policy))
        if policy is self.current:  # else a later edit has overtaken this look
            self.doubts = doubts
        for doubt in doubts:
            log.warning("%s", doubt)


def _filled(files: Mapping[str, bytes]) -> set[str]:
    return {path for path, content in files.items() if content}
