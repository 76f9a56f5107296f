"""config.yaml: its settings, and how it is read."""

from callgate.config.load import config_schema, load_config
from callgate.config.settings import Config, Limits, OpaServer, Site, Upstream

__all__ = ["Config", "Limits", "OpaServer", "Site", "Upstream", "config_schema", "load_config"]
