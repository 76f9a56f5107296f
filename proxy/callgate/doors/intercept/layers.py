"""What a connection may speak. This stands in for mitmproxy's own guess, which relays what it does not know."""

from collections.abc import Iterator
from typing import Any

from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import commands, events, layer, layers
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.proxy.layers.tls import parse_client_hello

MAX_HEAD_BYTES = 64 * 1024  # of a request, or of a TLS greeting


class BoundedHttpLayer(layers.HttpLayer):
    """mitmproxy keeps a request's head whatever its size."""

    def _handle_event(self, event: events.Event) -> Iterator[Any]:
        yield from super()._handle_event(event)
        client = self.context.client
        if isinstance(event, events.DataReceived) and len(self.connections[client].buf) > MAX_HEAD_BYTES:
            yield commands.CloseConnection(client)


class ClosingLayer(layer.Layer):
    def _handle_event(self, event: events.Event) -> Iterator[Any]:
        if isinstance(event, events.Start):
            yield commands.CloseConnection(self.context.client)


def first_layer(choice: layer.NextLayer) -> layer.Layer:
    return BoundedHttpLayer(choice.context, HTTPMode.regular)


def layer_in_tunnel(choice: layer.NextLayer, host: str, *, passed: bool) -> layer.Layer | None:
    """TLS for the tunnel's host, or else HTTP, whose every request is looked at. None until enough has come to tell."""
    context, data = choice.context, choice.data_client()
    if len(data) < 3:
        return None
    if context.client.tls or not starts_like_tls_record(data):
        return BoundedHttpLayer(context, HTTPMode.transparent) if data[:3].isalpha() else ClosingLayer(context)
    try:
        hello = parse_client_hello(data)
    except ValueError:
        return ClosingLayer(context)
    if hello is None:
        return None if len(data) <= MAX_HEAD_BYTES else ClosingLayer(context)
    if (hello.sni or "").lower() != host and not (hello.sni is None and _names_no_host(hello)):
        return ClosingLayer(context)
    if passed:
        return layers.TCPLayer(context, ignore=True)
    tls = layers.ServerTLSLayer(context)  # it stays unused: nothing connects to the upstream from here
    tls.child_layer = layers.ClientTLSLayer(context)
    return tls


def _names_no_host(hello: Any) -> bool:
    """As for an IP address. `sni` is also None for a name that mitmproxy cannot read, and a server might."""
    return all(kind != 0 for kind, _ in hello.extensions)
