"""The count of what each administrator stores, for the quota."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from callgate.calls.call import Call
from callgate.identity.directory import Identities
from callgate_backends import SiteResources


class Storage:
    """A site's files count against each of its administrators, with those of every other site that they have."""

    def __init__(self, identities: Identities, sites: Mapping[str, SiteResources]) -> None:
        self._identities, self._sites = identities, sites
        self._promised: Counter[str] = Counter()  # to writes under way, so that many at once cannot pass the quota
        self._counting = asyncio.Lock()

    async def after_write(self, call: Call, growth: int) -> int:
        site, administrators = call.caller.visit.site, await self._identities.administrators()
        holdings = [
            {other for other, names in administrators.items() if name in names and other in self._sites}
            for name in administrators.get(site, ())
        ] or [{site}]
        async with self._counting:
            # Promises are read first: one that ends meanwhile is then counted twice, rather than not at all.
            promised = self._promised.copy()
            stored = {other: await self._stored_by(other) for other in set().union(*holdings)}
            promise = {site: max(growth, 0)}
            self._promised.update(promise)
            call.when_over.append(lambda: self._promised.subtract(promise))
        return growth + max(sum(stored[other] + promised[other] for other in sites) for sites in holdings)

    async def _stored_by(self, site: str) -> int:
        return sum([await backend.stored_bytes() for backend in self._sites[site].backends.values()])
