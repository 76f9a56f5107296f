"""What upstreams say of their tools: asked `live`, or `saved` beside the config for the commands that run offline."""

from collections.abc import Mapping
from typing import Any

Schemas = Mapping[str, dict[str, Any]]  # the input schema of each tool, by its own name
KnownTools = Mapping[str, Schemas]  # by upstream; one that is left out may have any tool
