import pytest

from tests.support.deployment import deployment_fixture  # noqa: F401
from tests.support.receiver import start_receiver_fixture  # noqa: F401


def test_a_webhook_is_added_tested_listed_and_removed(deployment, start_receiver):
    receiver = start_receiver()
    added = deployment.json(f"webhooks add {receiver.url}?token=s3cret --site demo --event call.denied --execute")
    assert "Would send" in deployment.run(f"webhooks test {added['id']}")
    assert deployment.run(f"webhooks test {added['id']} --execute") == "Delivered: HTTP 204\n"
    [request] = receiver.received
    assert request.verified(added["secret"])["type"] == "webhook.test"

    receiver.status = 410
    assert deployment.json(f"webhooks test {added['id']} --execute", 1)["result"] == "HTTP 410"
    assert [one["status"] for one in deployment.json(f"webhooks deliveries {added['id']}")] == ["delivered", "failed"]
    assert "Enable it first" in deployment.run(f"webhooks retry {added['id']} --execute", 2)
    deployment.run(f"webhooks enable {added['id']} --execute")
    [listed] = deployment.json("webhooks list")
    assert (listed["status"], listed["events"]) == ("active", ["call.denied"])
    assert listed["url"] == f"http://127.0.0.1:{receiver.server_port}/…"

    stored = b"".join(path.read_bytes() for path in deployment.config.state_dir.iterdir())
    assert b"s3cret" not in stored
    assert added["secret"].encode() not in stored

    deployment.run(f"webhooks remove {added['id']}")
    assert deployment.json("webhooks list") == [listed]
    deployment.run(f"webhooks remove {added['id']} --execute")
    assert deployment.json("webhooks list") == []
    logged = [entry["name"] for entry in deployment.json("audit list")]
    assert logged == ["webhooks add", "webhooks enable", "webhooks remove"]


def test_a_dry_run_shows_no_secret_and_leaves_nothing(deployment):
    document = deployment.json("webhooks add https://user:s3cret@hooks.invalid --site demo")
    assert (document["executed"], document["url"], "secret" in document) == (False, "https://hooks.invalid/…", False)
    assert not deployment.config.state_dir.exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("add hooks.invalid --site demo", "not an http(s) URL"),
        ("add https://hooks.invalid --site dem", "There is no site"),
        ("remove wh_0", "There is no webhook `wh_0`"),
        ("deliveries wh_0", "There is no webhook `wh_0`"),
    ],
)
def test_a_wrong_request_says_why(deployment, command, message):
    assert message in deployment.run(f"webhooks {command}", 2)


def test_a_bad_range_in_the_config_is_named(deployment):
    deployment.config_file.write_text("webhooks: {allow_networks: [10.0.0.1/8]}")
    assert "`10.0.0.1/8` is not a range" in deployment.run("webhooks list", 3)
