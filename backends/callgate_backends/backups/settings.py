"""The config's `backups`."""

from typing import Annotated

from msgspec import Meta, Struct


class Retention(Struct, frozen=True, forbid_unknown_fields=True):
    """How long backups are kept, and how much room agents may take for them."""

    days: Annotated[int, Meta(ge=1, le=36_500, description="A backup is deleted at this age, and no sooner.")] = 14
    agent_count: Annotated[int, Meta(ge=0, description="The most whole-site backups by agents, for each site.")] = 200
    agent_bytes: Annotated[int, Meta(ge=0, description="A site's room for those, and for its saved rows.")] = 5 * 2**30
    free_bytes: Annotated[int, Meta(ge=0, description="What an agent's backup must leave free on the disk.")] = 2**30
