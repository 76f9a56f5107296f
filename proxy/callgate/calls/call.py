"""One message on its way through the pipeline. Each stage fills in its part."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from callgate.calls.redaction import Redaction
from callgate.identity.principal import Kind, Principal
from callgate.policy.compiled import Policy
from callgate.policy.decision import Decision, PolicyInput
from callgate.policy.facts import Argument
from callgate.policy.inputs import Subject
from callgate.wire.jsonrpc import Json

if TYPE_CHECKING:
    from callgate.calls.session import Session

# Sends the client a message ahead of the reply.
Emit = Callable[[Json], Awaitable[None]]
# Emitted in place of a message when a legacy upstream has closed its stream, to be asked for the rest later.
PAUSE: Json = {"method": ""}


@dataclass(slots=True)
class Visit:
    """What a door knows before it reads a message."""

    site: str
    kind: Kind
    credential: str = field(repr=False)
    client_ip: str
    headers: dict[str, str]  # by lower-case name, without credentials


@dataclass(slots=True)
class Caller:
    """A visit that was admitted."""

    visit: Visit
    principal: Principal
    policy: Policy  # one version judges the whole call
    policy_input: PolicyInput  # the part that is about the caller
    now: float

    @property
    def account(self) -> tuple[str, str]:
        """The site and the name: a name alone is not unique."""
        return self.visit.site, self.principal.account


@dataclass(slots=True)
class Client:
    """The program at the other end, in its own words. Only a legacy client has a session."""

    version: str
    capabilities: Json
    info: Any = None
    log_level: str | None = None
    session: "Session | None" = None
    mirrors_arguments: bool = False  # it must repeat some arguments in headers


@dataclass(slots=True)
class Call:
    caller: Caller
    client: Client
    id: str | int | None
    method: str
    params: Json
    emit: Emit
    subject: Subject | None = None
    policy_input: PolicyInput = field(default_factory=dict)
    decision: Decision | None = None
    decision_id: str = ""
    redactions: frozenset[Redaction] = frozenset()
    recorded: bool = False  # its start is in the activity log, so its end must be too
    when_over: list[Callable[[], None]] = field(default_factory=list)

    @property
    def arguments(self) -> Json:
        arguments: Json = self.params.get("arguments") or {}
        return arguments

    def declared(self, kind: str) -> list[Argument]:
        """The arguments that the policy declares to be of this kind. The call must have its policy input."""
        declaration = self.caller.policy.plan_for(self.policy_input).declaration
        return [argument for argument in declaration.arguments or () if argument.kind == kind]


async def discard(_message: Json) -> None:
    """The Emit of a client that takes only the reply."""
