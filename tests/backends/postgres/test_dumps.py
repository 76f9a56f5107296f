"""A site is built as a model would build it, and each step is taken back. pg_dump is the judge of sameness."""

import re
import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from tests.support.databases import on_both_versions
from tests.support.programs import program

pytestmark = pytest.mark.anyio

SCHEMA = """
CREATE EXTENSION pg_trgm; CREATE TYPE 상태 AS ENUM ('초안', '공개'); CREATE SCHEMA 가게;
CREATE DOMAIN email AS text CHECK (VALUE LIKE '%@%');
CREATE FUNCTION squeeze(text) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT replace($1, ' ', '-') $$;
CREATE FUNCTION slugify(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN squeeze(lower($1)); END $$;
CREATE TABLE 회원 (번호 serial PRIMARY KEY, "이름 %s" text UNIQUE, mail email, 설정 jsonb, raw json, seen timestamptz);
CREATE TABLE posts (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, 글쓴이 int REFERENCES 회원 ON DELETE CASCADE,
    title text, slug text GENERATED ALWAYS AS (slugify(title)) STORED, state 상태 DEFAULT '초안', tags text[],
    place int UNIQUE, edited timestamptz);
CREATE UNIQUE INDEX ON posts (slugify(title));
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.edited = now(); RETURN NEW; END $$;
CREATE TRIGGER touch BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TABLE 가게.주문 (id int, day date, 회원 int REFERENCES 회원 ON DELETE CASCADE, sum numeric,
    PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE 가게.옛날 PARTITION OF 가게.주문 FOR VALUES FROM (MINVALUE) TO ('2027-01-01');
CREATE TABLE 가게.요즘 PARTITION OF 가게.주문 DEFAULT;
CREATE TABLE lines (주문 int, day date, FOREIGN KEY (주문, day) REFERENCES 가게.주문 ON DELETE CASCADE
    ON UPDATE CASCADE);
CREATE VIEW public_posts AS SELECT id, title FROM posts WHERE state = '공개';
INSERT INTO 회원 VALUES (DEFAULT, '김 "철수"', 'a@b', '{"n": 0.10}', '{"a":1, "a":2}', now()),
    (DEFAULT, '', NULL, 'null', NULL, NULL);
INSERT INTO posts (글쓴이, title, state, tags, place)
    VALUES (1, '첫 글', '공개', '{"a,b",NULL}', 1), (2, 'B', '초안', '{}', 2);
INSERT INTO 가게.주문 VALUES (1, '2026-05-05', 1, 1.50), (2, '2027-05-05', 2, 0);
INSERT INTO lines VALUES (1, '2026-05-05');
CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM posts; COMMENT ON TABLE 회원 IS '사람들';
COMMENT ON CONSTRAINT posts_place_key ON posts IS '순서';
"""
STEPS = [
    "CREATE TABLE 댓글 (id serial PRIMARY KEY, post bigint REFERENCES posts, body text CHECK (body <> ''));"
    "INSERT INTO 댓글 (body) VALUES ('안녕')",
    "CREATE INDEX ON 회원 USING gin (mail gin_trgm_ops)",
    "UPDATE public_posts SET title = '새 제목' WHERE id = 1",
    "UPDATE posts SET place = 0 WHERE id = 1; UPDATE posts SET place = 1 WHERE id = 2; "
    "UPDATE posts SET place = 2 WHERE id = 1",
    "UPDATE posts SET title = id; UPDATE posts SET title = CASE id WHEN 1 THEN 'B' ELSE '새 제목' END",
    "UPDATE 가게.주문 SET day = '2027-02-02' WHERE id = 1",
    "DELETE FROM 회원 WHERE 번호 = 1",
    "ALTER TYPE 상태 ADD VALUE '보관' BEFORE '공개'; ALTER TABLE 회원 ALTER 번호 TYPE bigint, DROP raw",
]


def contents(db):
    address = make_conninfo(db.superuser_url, dbname=db.tenant.name)
    dump = subprocess.check_output([program("pg_dump"), "--exclude-schema=callgate", address], text=True)
    return sorted(line for line in dump.splitlines() if not re.match(r"\\(un)?restrict|--|$", line))


@on_both_versions
async def test_an_ordinary_site_comes_back_exactly(db):
    await db.execute_db(SCHEMA)
    history = [(contents(db), (await db.execute_db(sql))["backup"], sql) for sql in STEPS]
    for before, backup, sql in reversed(history):
        await db.backend.restore_write(backup)
        assert contents(db) == before, sql
