"""The `tls`, `metrics` and `traces` sections of config.yaml."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from callgate.config.kinds import WebAddress


class Tls(Struct, frozen=True, forbid_unknown_fields=True):
    """Serves HTTPS in place of HTTP."""

    certificate: Annotated[Path, Meta(description="A PEM file: the certificate, then its intermediates.")]
    key: Annotated[Path, Meta(description="A PEM file: its private key, with no passphrase.")]


class Metrics(Struct, frozen=True, forbid_unknown_fields=True):
    """Serves Prometheus metrics, on a listener of their own. `metrics: {}` turns them on."""

    listen: Annotated[str, Meta(description="HOST:PORT. Whoever reaches it can read them.")] = "127.0.0.1:9464"


class Traces(Struct, frozen=True, forbid_unknown_fields=True):
    """Sends OpenTelemetry spans to a collector."""

    url: Annotated[WebAddress, Meta(description="Its OTLP/HTTP address, such as http://127.0.0.1:4318/v1/traces.")]
    headers: Annotated[dict[str, str], Meta(description="Sent with every request to `url`.")] = {}
    ca: Annotated[Path | None, Meta(description="A PEM file of the authorities to trust for `url`.")] = None
    sample_percent: Annotated[
        float, Meta(ge=0, le=100, description="How many are traced, of the calls that come with no trace.")
    ] = 100
    service_name: Annotated[str, Meta(min_length=1, description="The spans' `service.name`.")] = "callgate"
