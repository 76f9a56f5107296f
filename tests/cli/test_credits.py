import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.choices import MAX_BALANCE
from callgate.identity.accounts import set_role
from callgate.identity.grants import read_amount
from tests.support.deployment import deployment_fixture  # noqa: F401

GRANT = "credits grant --site demo --account"
OAUTH = "oauth: {issuer: 'https://id.invalid', sites: [demo], accounts: {demo: {u-1: mapped}}}\n"


@pytest.fixture(autouse=True)
def bot(deployment):
    deployment.config_file.write_text(deployment.config_file.read_text() + OAUTH)
    deployment.change(set_role, "demo", "bot", "member")


def test_a_grant_acts_only_with_execute(deployment):
    before = deployment.dump()
    assert "Would grant 1,500 credits to bot, which makes 1,500 available." in deployment.run(f"{GRANT} bot 1,500")
    assert deployment.dump() == before
    assert deployment.json("credits show --site demo --account bot")[0]["available"] == 0
    assert deployment.json(f"{GRANT} bot 1500 --execute")["available"] == 1500
    assert "Took back 1 credit from bot" in deployment.run(f"{GRANT} bot -1 --execute")
    assert deployment.json("credits show") == [
        {"site": "demo", "account": "bot", "available": 1499, "held": 0, "spent": 0}
    ]
    lines = deployment.json("credits ledger --site demo --account bot")
    assert [(line["amount"], line["available"]) for line in lines] == [(-1, 1499), (1500, 1500)]
    assert deployment.json(f"credits ledger --site demo --before {lines[0]['id']}") == lines[1:]
    assert deployment.json("credits ledger --site other") == []


def test_an_oauth_caller_needs_no_account_and_its_first_grant_has_a_warning(deployment):
    first, second = (deployment.json(f"{GRANT} oauth:auth0|42 5 --execute") for _ in range(2))
    assert ("spelling" in first["warning"], "warning" in second, second["available"]) == (True, False, 10)
    assert deployment.json(f"{GRANT} mapped 5 --execute")["available"] == 5


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (f"{GRANT} bto 5", "no account `bto`. Did you mean `bot`?"),
        (f"{GRANT} auth0|42 5", "An OAuth caller is named `oauth:VALUE`"),
        (f"{GRANT} oauth: 5", "cannot be an OAuth caller"),
        (f"{GRANT} oauth:u-1 5", "acts as the account `mapped`"),
        ("credits grant --site other --account oauth:42 5", "takes no OAuth tokens"),
        ("credits grant --site dmeo --account bot 5", "Did you mean `demo`?"),
        (f"{GRANT} bot -5", "only 0 credits"),
        (f"{GRANT} bot 0", "would change nothing"),
        (f"{GRANT} bot {MAX_BALANCE + 1}", "at most"),
        *((f"{GRANT} bot {amount}", "not a number") for amount in ("1.000", "1,50", "0,500", "1e3", "--5", "10²")),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(deployment, command, says):
    before = deployment.dump()
    assert says in deployment.json(f"{command} --execute", 2)["error"]
    assert deployment.dump() == before


@pytest.mark.parametrize("verb", ["show", "ledger"])
def test_a_mistyped_account_does_not_pass_for_an_empty_one(deployment, verb):
    assert "Did you mean `bot`?" in deployment.run(f"credits {verb} --site demo --account bto", 2)


def test_an_amount_reads_back_as_it_is_shown():
    @given(st.integers(0, MAX_BALANCE))
    def check(amount):
        assert read_amount(f" {amount:,}\n") == read_amount(str(amount)) == amount

    check()
