"""How long the gates wait."""

from typing import Annotated

from msgspec import Meta, Struct

_Seconds = Annotated[int, Meta(ge=1, le=366 * 86_400)]


class Timeouts(Struct, frozen=True, forbid_unknown_fields=True):
    """How long approvals, proposals, idempotency keys, tasks and read links last, in seconds."""

    approve: Annotated[_Seconds, Meta(description="For a person to approve a call.")] = 600
    use_approval: Annotated[_Seconds, Meta(description="For the agent to repeat the call after that.")] = 600
    apply: Annotated[_Seconds, Meta(description="For a person to apply a proposal.")] = 7 * 86_400
    idempotency: Annotated[_Seconds, Meta(description="How long a repeat gets the first call's answer.")] = 86_400
    work: Annotated[_Seconds, Meta(description="The quiet time after which a task ends as a timeout.")] = 1200
    media_link: Annotated[_Seconds, Meta(description="How long a link from `get_media_link` lasts.")] = 900
