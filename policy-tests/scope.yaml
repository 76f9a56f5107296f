# yaml-language-server: $schema=../schemas/tests.json
tests:
  - name: without a task, no row is written
    call: insert_rows
    facts: {changes: {tables: [posts]}}
    arguments: {table: posts, rows: [{id: 1}]}
    expect: deny
    rule: scope.task
  - name: nor a key
    call: set_redis
    arguments: {key: home, value: a}
    facts: {changes: {keys: [home]}}
    expect: deny
    rule: scope.task
  - name: nor is SQL run that names no table
    call: execute_db
    arguments: {sql: CREATE SCHEMA shop}
    expect: deny
    rule: scope.task
  - name: reading needs no task
    call: select_rows
    arguments: {table: posts}
    expect: allow
  - name: whichever tool does it
    call: execute_db
    arguments: {sql: TABLE posts}
    expect: allow

  - name: a declared table is written, and any table is read
    call: execute_db
    context: &task {work: {active: true, tables: [posts, shop.orders, public.tags, "log*"], keys: [home], deletes: [old]}}
    arguments: {sql: INSERT INTO public.posts TABLE users; INSERT INTO shop.orders TABLE users; INSERT INTO tags TABLE users}
    expect: allow
  - name: one undeclared table refuses the call
    call: execute_db
    context: *task
    arguments: {sql: WITH made AS (INSERT INTO users VALUES (1)) INSERT INTO posts VALUES (1)}
    expect: deny
    rule: scope.declared
  - name: the same name in another schema is another table
    call: execute_db
    context: *task
    arguments: {sql: INSERT INTO shop.posts VALUES (1)}
    expect: deny
    rule: scope.declared
  - name: a star is no wildcard
    call: insert_rows
    context: *task
    arguments: {table: logs, rows: [{id: 1}]}
    facts: {changes: {tables: [logs]}}
    expect: deny
    rule: scope.declared
  - name: a declared key is written
    call: set_redis
    context: *task
    arguments: {key: home, value: a}
    facts: {changes: {keys: [home]}}
    expect: allow
  - name: a table's name does not open a key
    call: set_redis
    context: *task
    arguments: {key: posts, value: a}
    facts: {changes: {keys: [posts]}}
    expect: deny
    rule: scope.declared
  - name: and a key has no schema
    call: set_redis
    context: {work: {active: true, keys: [public.home]}}
    arguments: {key: home, value: a}
    facts: {changes: {keys: [home]}}
    expect: deny
    rule: scope.declared

  - name: a table that may change may not lose rows
    call: execute_db
    context: *task
    arguments: {sql: DELETE FROM posts WHERE id = 1}
    expect: deny
    rule: scope.declared
  - name: nor may such a key be deleted
    call: delete_redis
    context: *task
    facts: {changes: {keys: [home]}, deletes: [home]}
    expect: deny
    rule: scope.declared
  - name: nor an index that the task did not name
    call: execute_db
    context: *task
    arguments: {sql: DROP INDEX posts_slug}
    expect: deny
    rule: scope.declared
  - name: a deletion that the task named goes to a person
    call: execute_db
    context: *task
    arguments: {sql: TRUNCATE old}
    expect: approve
  - name: naming a deletion does not open the table to other writes
    call: execute_db
    context: *task
    arguments: {sql: INSERT INTO old VALUES (1)}
    expect: deny
    rule: scope.declared
  - name: a cascade would empty tables that nobody named
    call: execute_db
    context: *task
    arguments: {sql: TRUNCATE old CASCADE}
    expect: deny
    rule: scope.cascade
