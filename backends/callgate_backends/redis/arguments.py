"""The types of the Redis tools' arguments."""

from typing import Annotated

from msgspec import Meta, Struct

from callgate_backends.redis.values import MAX_KEY_CHARS, Encoding

MAX_ITEMS = 1000
MAX_DELETED = 100
MAX_TTL_SECONDS = 100 * 365 * 86_400

Key = Annotated[str, Meta(min_length=1, max_length=MAX_KEY_CHARS, description="The exact key, without any prefix.")]
Pattern = Annotated[
    str, Meta(min_length=1, max_length=MAX_KEY_CHARS, description="A glob: `*`, `?`, `[ab]`, and `\\` to escape.")
]
Limit = Annotated[int, Meta(ge=1, le=MAX_ITEMS, description="The most items to return.")]
Cursor = Annotated[str, Meta(description="The `next_cursor` of the previous reply.")]
Seconds = Annotated[int, Meta(ge=1, le=MAX_TTL_SECONDS)]
NewKeysLife = Annotated[Seconds | None, Meta(description="If this call creates the key, it expires after this long.")]
Written = Annotated[Encoding, Meta(description="`base64` for binary data. It applies to all but the key.")]
SOME = Meta(min_length=1, max_length=MAX_ITEMS)


class Field(Struct, forbid_unknown_fields=True):
    name: str
    value: str


class Scored(Struct, forbid_unknown_fields=True):
    member: str
    score: float
