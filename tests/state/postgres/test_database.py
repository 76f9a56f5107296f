import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, func, insert, select, update

from callgate.config import load_config
from callgate.state.store import StateError, Store
from callgate.state.tables import accounts, activity_heads, metadata, rights
from callgate_backends import tables
from tests.support.deployment import Deployment
from tests.support.state import new_database, run_sql

OPEN = """
import pathlib, sys
from callgate.state.store import Store
Store(pathlib.Path(sys.argv[1]), sys.argv[2]).close()
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory, postgres_server):
    with closing(Deployment(tmp_path_factory.mktemp("state"), {"url": new_database(postgres_server)})) as deployment:
        yield deployment


def test_the_migrations_build_the_tables_that_the_code_uses(shared):
    with shared.store.read() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), [metadata, tables.metadata])
    assert [(kind, table.name) for kind, table in differences] == [("remove_table", "master_secret_fingerprint")]


def test_machines_that_start_together_migrate_once(tmp_path, postgres_server):
    url, folders = new_database(postgres_server), [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
        (folder / "master-secret").write_bytes(bytes(32))
    starts = [subprocess.Popen([sys.executable, "-c", OPEN, folder, url]) for folder in folders]
    assert [start.wait(60) for start in starts] == [0, 0, 0]
    with closing(Store(folders[0], url)) as store, store.read() as connection:
        assert connection.scalars(select(rights.c.revision)).all() == [0]


def test_writers_take_turns_and_a_reader_sees_one_moment(shared):
    def count(_):
        with shared.store.write() as writer:
            writer.execute(update(rights).values(revision=writer.scalar(select(rights.c.revision)) + 1))

    with shared.store.read() as reader, ThreadPoolExecutor(8) as threads:
        before = reader.scalar(select(rights.c.revision))
        list(threads.map(count, range(80)))
        assert reader.scalar(select(rights.c.revision)) == before
    with shared.store.read() as reader:
        assert reader.scalar(select(rights.c.revision)) == before + 80


@settings(max_examples=30)
@given(texts=st.sets(st.text("\0\1\2aB_%é한😀", max_size=4), min_size=1))
def test_any_text_comes_back_whole_and_in_sqlites_order(shared, texts):
    heads = activity_heads.c
    with shared.store.write() as connection:
        connection.execute(insert(activity_heads), [{"site": text, "seq": 2**40, "hash": ""} for text in texts])
        assert connection.scalars(select(heads.site).order_by(heads.site)).all() == sorted(texts)
        assert connection.scalars(select(heads.site).filter_by(site=max(texts))).all() == [max(texts)]
        assert repr(connection.scalar(select(func.sum(heads.seq)))) == repr(len(texts) * 2**40)
        connection.execute(delete(activity_heads))


def test_a_number_wider_than_its_column_matches_nothing(shared):
    with shared.store.read() as connection:
        assert connection.execute(select(accounts).filter_by(id=2**40)).all() == []


def test_another_master_secret_or_none_is_refused(shared, tmp_path):
    assert shared.store
    with pytest.raises(StateError, match="master-secret is missing"):
        Store(tmp_path, shared.config.state.url)
    assert not (tmp_path / "master-secret").exists()
    (tmp_path / "master-secret").write_bytes(bytes(32))
    with pytest.raises(StateError, match="master-secret is not the secret of"):
        Store(tmp_path, shared.config.state.url)


def test_reading_creates_nothing_and_anothers_database_is_left_alone(tmp_path, postgres_server):
    deployment = Deployment(tmp_path, {"url": new_database(postgres_server)})
    folder = deployment.config.state_dir
    assert deployment.json("keys list") == deployment.json("audit list") == deployment.json("backups list") == []
    assert not folder.exists()
    run_sql(folder, "CREATE TABLE orders ()")
    with pytest.raises(StateError, match="holds other tables"):
        Store(folder, deployment.config.state.url)
    assert run_sql(folder, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("orders",)]


def test_a_database_that_compares_text_differently_is_refused(tmp_path, postgres_server):
    with pytest.raises(StateError, match="LOCALE 'C'"):
        Store(tmp_path, new_database(postgres_server, "ENCODING 'SQL_ASCII' LOCALE 'C'"))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://u:hunter2@/db?host=FOLDER", "cannot be read"),
        ("postgresql://u:hunter2%zz@/db?host=FOLDER", "percent-encode"),
        ("postgresql://u:a@hunter2@/db?host=FOLDER", "where this URL's password ends"),
        ("postgresql://u:12/hunter2@/db?host=FOLDER", "where this URL's password ends"),
        ("mysql://u:hunter2@/db", "not a postgresql://"),
        ("${NO_SUCH_STATE_URL}", "variable that is not set"),
    ],
)
def test_a_url_that_does_not_work_is_explained_without_its_password(tmp_path, url, message):
    deployment = Deployment(tmp_path)
    deployment.config_file.write_text(f"state: {{url: '{url.replace('FOLDER', str(tmp_path))}'}}")
    said = deployment.run("keys list", exit_code=3)
    assert message in said
    assert "hunter2" not in said


def test_the_password_is_among_the_secrets_that_are_masked(tmp_path):
    (tmp_path / "config.yaml").write_text("state: {url: 'postgresql://u:x9Kq2-Lm77z@localhost/db'}")
    assert "x9Kq2-Lm77z" in load_config(tmp_path / "config.yaml", secrets=True).secrets
