"""The `retention` section of config.yaml."""

from typing import Annotated

from msgspec import Meta, Struct

from callgate.choices import MOST_DAYS

_Days = Annotated[int, Meta(ge=1, le=MOST_DAYS)]
_LedgerDays = Annotated[int, Meta(ge=31, le=MOST_DAYS)]  # a failed task is refunded by its line, for 30 days


class RetentionDays(Struct, frozen=True, forbid_unknown_fields=True):
    """How long history is kept. A setting that is left out keeps everything."""

    activity_days: Annotated[_Days | None, Meta(description="Older entries leave the activity log.")] = None
    ledger_days: Annotated[_LedgerDays | None, Meta(description="Older lines are carried forward as sums.")] = None
    message_days: Annotated[_Days | None, Meta(description="Older messages go, read or not. Memos stay.")] = None
    notice_days: Annotated[_Days | None, Meta(description="Older notices of failed tasks are closed.")] = None
