import psycopg
import pytest

from callgate.state.postgres.connections import Connector


def test_a_server_that_does_not_answer_is_given_up(postgres_server):
    connection = Connector(postgres_server["url"]).connect()
    connection.answer_seconds = 0.1
    with pytest.raises(psycopg.OperationalError, match="did not answer"):
        connection.execute("SELECT pg_sleep(3)")
    assert connection.closed
