"""Connections that send each command once, and give bytes."""

from typing import Any

from redis.asyncio import BlockingConnectionPool
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from callgate_backends.toolkit import ToolError

_CONNECTIONS = 8
_SILENT_SECONDS = 60


def pool_at(url: str, **settings: Any) -> BlockingConnectionPool:
    """Not yet connected. `settings` come before the URL's. Raises ToolError."""
    try:
        options: dict[str, Any] = {
            "socket_timeout": _SILENT_SECONDS,
            "socket_connect_timeout": 5,
            **parse_url(url),
            "protocol": 2,
            "decode_responses": False,
            "retry": Retry(NoBackoff(), 0),
            "driver_info": None,
            "max_connections": _CONNECTIONS,
            "timeout": _SILENT_SECONDS,
        }
        pool = BlockingConnectionPool(**options | settings)
        pool.make_connection()  # type: ignore[no-untyped-call]  # this tries the URL's options
    except (ValueError, TypeError, RedisError):  # their words may quote the password
        raise ToolError("SERVER_UNAVAILABLE", "`redis.url` has a port or an option that is not valid.") from None
    return pool
