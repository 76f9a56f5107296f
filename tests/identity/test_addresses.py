from datetime import datetime

import msgspec
import pytest

from callgate.identity.accounts import set_role
from callgate.identity.addresses import todays_address


@pytest.mark.parametrize(
    ("zone", "now", "ends"),
    [
        ("Asia/Seoul", "2027-03-01T14:59:59Z", "2027-03-01T15:00Z"),
        ("Asia/Seoul", "2027-03-01T15:00:00Z", "2027-03-02T15:00Z"),
        ("America/New_York", "2026-03-08T00:00-05:00", "2026-03-09T00:00-04:00"),  # a day of 23 hours
        ("America/Havana", "2026-03-07T23:59-05:00", "2026-03-08T01:00-04:00"),  # the clocks skip 00:00
    ],
)
def test_an_address_ends_with_the_day_in_the_configured_zone(deployment, zone, now, ends):
    deployment.change(set_role, "demo", "ana", "owner")
    config = msgspec.structs.replace(deployment.config, timezone=zone, public_url="https://mcp.example.com/")
    address = todays_address(deployment.store, config, "demo", "ana", datetime.fromisoformat(now).timestamp())
    assert address.expires_at == datetime.fromisoformat(ends).timestamp()
    assert address.url[:-48] == "https://mcp.example.com/mcp/demo/"
