# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {account: reader, scopes: ["redis:read"]}
tests:
  - {name: a key for reading lists keys, as: reader, call: list_redis_keys, expect: allow, rule: redis.use}
  - {name: and reads one, as: reader, call: get_redis, arguments: {key: a}, expect: allow, rule: redis.use}
  - name: but writes none
    as: reader
    call: set_redis
    arguments: {key: a, value: b}
    context: &task {work: {active: true, keys: [a], deletes: [a, "cache:*"]}}
    expect: deny
    rule: baseline.scope
  - {name: an upstream's tool of the same name gets no rights, call: get_redis, upstream: newcomer, expect: deny, rule: default}

  - name: a new key may expire
    call: set_redis
    arguments: {key: a, value: b, ttl_seconds: 60}
    context: *task
    expect: allow
  - name: an expiry on a lasting key waits for a person
    call: set_redis
    arguments: {key: a, value: b, ttl_seconds: 60}
    context: *task
    facts: &deletes-a {deletes: [a]}
    expect: approve
    rule: redis.expire
  - {name: a key's life may be made longer, call: expire_redis, arguments: {key: a, ttl_seconds: 60}, context: *task, expect: allow}
  - name: making it shorter waits
    call: expire_redis
    arguments: {key: a, ttl_seconds: 1}
    context: *task
    facts: *deletes-a
    expect: approve
    rule: redis.expire
  - name: deleting a key waits
    call: delete_redis
    arguments: {keys: [a]}
    context: *task
    facts: *deletes-a
    expect: approve
    rule: redis.delete
  - name: so does removing members
    call: remove_redis_members
    arguments: {key: a, members: [b]}
    context: *task
    facts: *deletes-a
    expect: approve
    rule: redis.delete
  - name: and clearing
    call: clear_redis
    arguments: {pattern: "cache:*"}
    context: *task
    facts: {deletes: ["cache:*"]}
    expect: approve
    rule: redis.delete

  - name: a value of 2 MB is written
    call: set_redis
    arguments: {key: a, value: {$text: 2097152}}
    context: *task
    expect: allow
  - name: one byte more is not
    call: set_redis
    arguments: {key: a, value: {$text: 2097153}}
    context: *task
    expect: deny
    rule: sizes.redis-write
  - name: nor as a field's value
    call: set_redis_fields
    arguments: {key: a, fields: [{name: b, value: {$text: 2097153}}]}
    context: *task
    expect: deny
    rule: sizes.redis-write
  - name: nor as its name
    call: set_redis_fields
    arguments: {key: a, fields: [{name: {$text: 2097153}, value: b}]}
    context: *task
    expect: deny
    rule: sizes.redis-write
  - name: nor in a list
    call: push_redis_list
    arguments: {key: a, values: [b, {$text: 2097153}]}
    context: *task
    expect: deny
    rule: sizes.redis-write
  - name: nor in a set
    call: add_redis_members
    arguments: {key: a, members: [{$text: 2097153}]}
    context: *task
    expect: deny
    rule: sizes.redis-write
  - name: nor in a sorted set
    call: set_redis_scores
    arguments: {key: a, members: [{member: {$text: 2097153}, score: 1}]}
    context: *task
    expect: deny
    rule: sizes.redis-write

  - name: a write may fill the quota
    call: increment_redis
    arguments: {key: a}
    context: *task
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow
  - name: over it, a write that adds nothing passes
    call: set_redis
    arguments: {key: a, value: b}
    context: *task
    facts: {storage_bytes: 1073741825, added_bytes: 0}
    expect: allow
  - name: set_redis cannot pass the quota, even by a key's name
    call: set_redis
    arguments: {key: a, value: ""}
    context: *task
    facts: &over {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.redis-quota
  - name: increment_redis cannot pass the quota, even by a key's name
    call: increment_redis
    arguments: {key: a, by: 1}
    context: *task
    facts: *over
    expect: deny
    rule: sizes.redis-quota
  - name: set_redis_fields cannot pass the quota, even by a key's name
    call: set_redis_fields
    arguments: {key: a, fields: [{name: "", value: ""}]}
    context: *task
    facts: *over
    expect: deny
    rule: sizes.redis-quota
  - name: push_redis_list cannot pass the quota, even by a key's name
    call: push_redis_list
    arguments: {key: a, values: [""]}
    context: *task
    facts: *over
    expect: deny
    rule: sizes.redis-quota
  - name: add_redis_members cannot pass the quota, even by a key's name
    call: add_redis_members
    arguments: {key: a, members: [""]}
    context: *task
    facts: *over
    expect: deny
    rule: sizes.redis-quota
  - name: set_redis_scores cannot pass the quota, even by a key's name
    call: set_redis_scores
    arguments: {key: a, members: [{member: "", score: 1}]}
    context: *task
    facts: *over
    expect: deny
    rule: sizes.redis-quota
