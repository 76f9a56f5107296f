# yaml-language-server: $schema=../schemas/tests.json
tests:
  - name: query_db reads, with everyday functions
    call: query_db
    arguments: {sql: "SELECT date_trunc('day', at), rank() OVER (ORDER BY n), doc->>'a' FROM t JOIN u USING (id)"}
    expect: allow
  - name: it takes no second statement
    call: query_db
    arguments: {sql: SELECT 1; SELECT 2}
    expect: deny
    rule: sql.query-reads
  - name: nor a deletion inside a SELECT
    call: query_db
    arguments: {sql: WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone}
    expect: deny
    rule: sql.query-reads
  - name: nor a function that is not listed
    call: query_db
    arguments: {sql: SELECT nextval('s')}
    expect: deny
    rule: sql.query-functions
  - name: SQL that does not parse is refused
    call: query_db
    arguments: {sql: SELECT * FORM t}
    expect: deny
    rule: baseline.sql

  - name: execute_db changes rows
    call: execute_db
    context: &task {work: {active: true, tables: [t, pg_ratings], deletes: [t, x]}}
    arguments:
      sql: |
        INSERT INTO t VALUES (nextval('s')); UPDATE t SET n = 1 WHERE id = 7; SELECT 1; EXPLAIN TABLE t; SHOW timezone;
        MERGE INTO t USING u ON t.id = u.id WHEN MATCHED THEN UPDATE SET n = u.n
    expect: allow
  - name: and runs a migration
    call: execute_db
    context: *task
    arguments:
      sql: |
        CREATE SCHEMA x; CREATE TYPE x AS ENUM ('a'); CREATE DOMAIN x AS int; CREATE SEQUENCE x;
        CREATE TABLE t (id uuid DEFAULT gen_random_uuid()); LOCK t; SET CONSTRAINTS ALL DEFERRED;
        ALTER TABLE t ADD n int, DROP CONSTRAINT c; CREATE INDEX ON t (n); REINDEX TABLE t; COMMENT ON TABLE t IS 'T';
        CREATE VIEW t AS SELECT; CREATE MATERIALIZED VIEW t AS SELECT; REFRESH MATERIALIZED VIEW t;
        CREATE POLICY x ON t USING (true); CREATE STATISTICS x ON id, n FROM t; ANALYZE t
    expect: allow
  - name: under the settings that migrations use
    call: execute_db
    context: *task
    arguments:
      sql: |
        SET lock_timeout = '1s'; SET LOCAL statement_timeout = 0; SET TIME ZONE 'UTC';
        SET client_min_messages = warning; SET check_function_bodies = off
    expect: allow

  - name: a deletion waits for a person
    call: execute_db
    context: *task
    arguments: {sql: DELETE FROM t WHERE id = 7}
    expect: approve
    rule: sql.destroys
  - name: so does a truncation
    call: execute_db
    context: *task
    arguments: {sql: TRUNCATE t}
    expect: approve
    rule: sql.destroys
  - name: a dropped column
    call: execute_db
    context: *task
    arguments: {sql: ALTER TABLE t DROP COLUMN n}
    expect: approve
    rule: sql.destroys
  - name: and any other drop
    call: execute_db
    context: *task
    arguments: {sql: DROP TABLE t; DROP FUNCTION x; DROP EXTENSION x}
    expect: approve
    rule: sql.destroys
  - name: an update without a WHERE waits too
    call: execute_db
    context: *task
    arguments: {sql: UPDATE t SET n = 0}
    expect: approve
    rule: sql.missing-where
  - name: or with one that picks nothing out
    call: execute_db
    context: *task
    arguments: {sql: UPDATE t SET n = 0 WHERE 1 = 1}
    expect: approve
    rule: sql.missing-where
  - name: code that runs now waits
    call: execute_db
    context: *task
    arguments: {sql: DO 'BEGIN END'; CALL tidy()}
    expect: approve
    rule: sql.hidden-code
  - name: also behind a SELECT
    call: execute_db
    context: *task
    arguments: {sql: SELECT tidy()}
    expect: approve
    rule: sql.hidden-code
  - name: and so does code that is stored
    call: execute_db
    context: *task
    arguments:
      sql: |
        CREATE EXTENSION pgcrypto; CREATE FUNCTION f() RETURNS trigger SET search_path = '' AS 'BEGIN END';
        CREATE PROCEDURE p() AS ''; CREATE TRIGGER x AFTER INSERT ON t EXECUTE FUNCTION f();
        CREATE RULE x AS ON INSERT TO t DO NOTHING
    expect: approve
    rule: sql.hidden-code

  - name: a call cannot end its own transaction
    call: execute_db
    context: *task
    arguments: {sql: COMMIT; INSERT INTO t VALUES (1)}
    expect: deny
    rule: sql.no-transactions
  - name: no role is created
    call: execute_db
    context: *task
    arguments: {sql: INSERT INTO t VALUES (1); CREATE ROLE x}
    expect: deny
    rule: sql.statements
  - name: nothing is granted
    call: execute_db
    context: *task
    arguments: {sql: GRANT ALL ON t TO PUBLIC}
    expect: deny
    rule: sql.statements
  - name: no table is given away
    call: execute_db
    context: *task
    arguments: {sql: ALTER TABLE t OWNER TO x}
    expect: deny
    rule: sql.statements
  - name: no program is started
    call: execute_db
    context: *task
    arguments: {sql: COPY t TO PROGRAM 'true'}
    expect: deny
    rule: sql.statements
  - name: a rare statement is refused too
    call: execute_db
    context: *task
    arguments: {sql: CREATE SUBSCRIPTION x CONNECTION '' PUBLICATION x}
    expect: deny
    rule: sql.statements
  - name: the session keeps its role
    call: execute_db
    context: *task
    arguments: {sql: SET lock_timeout = 0; SET ROLE x}
    expect: deny
    rule: sql.settings
  - name: also against set_config
    call: execute_db
    context: *task
    arguments: {sql: "SELECT set_config('role', 'x', false)"}
    expect: deny
    rule: sql.settings
  - name: and its search_path
    call: execute_db
    context: *task
    arguments: {sql: SET search_path = x}
    expect: deny
    rule: sql.settings
  - name: no session is ended
    call: execute_db
    context: *task
    arguments: {sql: "SELECT now(), pg_terminate_backend(1)"}
    expect: deny
    rule: sql.server-functions
  - name: nor cancelled
    call: execute_db
    context: *task
    arguments: {sql: SELECT pg_cancel_backend(1)}
    expect: deny
    rule: sql.server-functions
  - name: no file is read
    call: execute_db
    context: *task
    arguments: {sql: SELECT pg_read_file('x')}
    expect: deny
    rule: sql.server-functions
  - name: nor a folder
    call: execute_db
    context: *task
    arguments: {sql: SELECT pg_ls_dir('.')}
    expect: deny
    rule: sql.server-functions
  - name: large objects are closed
    call: execute_db
    context: *task
    arguments: {sql: SELECT lo_import('x')}
    expect: deny
    rule: sql.server-functions
  - name: and so are other databases
    call: execute_db
    context: *task
    arguments: {sql: "SELECT dblink_exec('x', 'x')"}
    expect: deny
    rule: sql.server-functions
  - name: the catalog is not changed
    call: execute_db
    context: *task
    arguments: {sql: INSERT INTO t VALUES (1); UPDATE pg_class SET relname = 'x' WHERE oid = 1}
    expect: deny
    rule: sql.catalog
  - name: but a table of the site's may have such a name
    call: execute_db
    context: *task
    arguments: {sql: INSERT INTO public.pg_ratings SELECT oid FROM pg_class}
    expect: allow

  - name: an upstream's query_db is left to its own rules
    call: query_db
    upstream: newcomer
    expect: deny
    rule: default
  - name: and its execute_db
    call: execute_db
    upstream: newcomer
    expect: deny
    rule: default
