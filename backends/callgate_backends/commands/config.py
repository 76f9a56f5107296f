"""A site's `commands`."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from callgate_backends.settings.names import NAME_PATTERN

Kind = Literal["build", "deploy", "preview"]

_Variable = Annotated[str, Meta(pattern=NAME_PATTERN, description="Use letters, digits and `_`, with no digit first.")]
_Endpoint = Annotated[
    str,
    Meta(
        pattern=r"^([a-z0-9-]+\.)*[a-z][a-z0-9-]*:[1-9][0-9]{0,4}$",
        description="Write NAME:PORT in lower case, like deploy.example.com:22. An IP address will not do.",
    ),
]


class Command(Struct, frozen=True, forbid_unknown_fields=True):
    """A fixed command that agents may run, in a sandbox, on a copy of the site's files."""

    run: Annotated[list[str | int], Meta(min_length=1, description="The program and its arguments. No shell reads it.")]
    kind: Annotated[
        Kind | None, Meta(description="`build`, `deploy` or `preview`. The default is the command's name.")
    ] = None
    description: Annotated[str, Meta(description="What agents and approvers are told of it.")] = ""
    timeout: Annotated[
        float, Meta(ge=0, description="The seconds that it may run. The default is 600, or 3,600 for a preview.")
    ] = 0
    env: Annotated[dict[_Variable, str | int], Meta(description="Variables that no setting can replace.")] = {}
    settings: Annotated[
        list[_Variable] | None,
        Meta(description="Its plain settings. The default is all, or none for a deploy, `secrets` or `reach`."),
    ] = None
    secrets: Annotated[list[_Variable], Meta(description="The site's secrets that it gets.")] = []
    reach: Annotated[
        list[_Endpoint], Meta(max_length=100, description="NAME:PORT of all that it may connect to, over TCP.")
    ] = []
    mounts: Annotated[
        list[Path], Meta(description="More folders and files that it may read. A folder's `bin` is put on PATH.")
    ] = []
    outputs: Annotated[list[str], Meta(description="The files and folders that a build writes back to the site.")] = []
    keep: Annotated[
        list[str], Meta(description="Folders of a build that later commands get, without being in the site.")
    ] = []
    output_mb: Annotated[int, Meta(ge=1, description="The most that `outputs` may hold, together.")] = 100
    space_mb: Annotated[int, Meta(ge=1, description="The size of its copy of the site, and of its /tmp.")] = 2048
    memory_mb: Annotated[int, Meta(ge=1, description="The memory of its processes, together.")] = 4096
    cpus: Annotated[int, Meta(ge=1, description="How many processors it is given.")] = 2
    port: Annotated[int, Meta(ge=0, le=65535, description="The port on which a preview listens.")] = 0
    url: Annotated[str, Meta(description="Where people open a preview, if a web server passes it on.")] = ""

    @property
    def seconds(self) -> float:
        return self.timeout or (3600 if self.kind == "preview" else 600)

    @property
    def words(self) -> list[str]:
        return [str(word) for word in self.run]


def preview_host(site: str) -> str:
    """A loopback address of the site's own, outside 127.0.x.x. Cookies ignore ports, but not hosts."""
    return "127." + ".".join(str(byte % 254 + 1) for byte in hashlib.sha256(site.encode()).digest()[:3])
