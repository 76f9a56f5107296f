"""How long the gates wait, and a proxy that is told to stop."""

from typing import Annotated

from msgspec import Meta, Struct

_Seconds = Annotated[int, Meta(ge=1, le=366 * 86_400)]


class Timeouts(Struct, frozen=True, forbid_unknown_fields=True):
    """How long approvals, proposals, idempotency keys, tasks, read links and a stop last, in seconds."""

    approve: Annotated[_Seconds, Meta(description="For a person to approve a call.")] = 600
    use_approval: Annotated[_Seconds, Meta(description="For the agent to repeat the call after that.")] = 600
    apply: Annotated[_Seconds, Meta(description="For a person to apply a proposal.")] = 7 * 86_400
    idempotency: Annotated[_Seconds, Meta(description="How long a repeat gets the first call's answer.")] = 86_400
    work: Annotated[_Seconds, Meta(description="The quiet time after which a task ends as a timeout.")] = 1200
    media_link: Annotated[_Seconds, Meta(description="How long a link from `get_media_link` lasts.")] = 900
    stop_notice: Annotated[
        float, Meta(ge=0, le=3600, description="How long the proxy still serves after SIGTERM, with `/readyz` at 503.")
    ] = 0
    drain: Annotated[float, Meta(ge=0, le=3600, description="For running calls to finish after that.")] = 10
