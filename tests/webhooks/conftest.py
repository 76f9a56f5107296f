from tests.support.deployment import deployment_fixture  # noqa: F401
from tests.support.receiver import start_receiver_fixture  # noqa: F401
