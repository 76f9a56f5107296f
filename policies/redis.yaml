# yaml-language-server: $schema=../schemas/policy.json
# What the tools of the redis backend are, and who may use them. scope.rego holds their writes to the task's keys.

tools:
  - backend: redis
    match: [list_redis_keys, get_redis]
    access: read
    arguments: {}
  - backend: redis
    match: set_redis
    arguments: {key: name, value: text}
  - backend: redis
    match: increment_redis
    arguments: {key: name}
  - backend: redis
    match: set_redis_fields
    arguments: {key: name, fields.name: text, fields.value: text}
  - backend: redis
    match: push_redis_list
    arguments: {key: name, values: text}
  - backend: redis
    match: add_redis_members
    arguments: {key: name, members: text}
  - backend: redis
    match: set_redis_scores
    arguments: {key: name, members.member: text}
  - backend: redis
    match: [remove_redis_members, expire_redis]
    arguments: {key: name}
  - backend: redis
    match: delete_redis
    arguments: {keys: name}
  - backend: redis
    match: clear_redis
    arguments: {pattern: name}

rules:
  - id: redis.use
    description: Agents work on the site's own keys. The server holds them to its prefix.
    control: redis-prefix
    tools: ["*"]
    when: {backend: redis}
    effect: allow

  - id: redis.delete
    control: always-approve
    tools: [remove_redis_members, delete_redis, clear_redis]
    when: {backend: redis}
    effect: approve
    message: A person confirms every deletion.

  - id: redis.expire
    control: always-approve
    tools: [set_redis, expire_redis]
    when:
      backend: redis
      facts.deletes: {length: {gt: 0}}
    effect: approve
    message: This makes an existing key expire, which deletes it. A person confirms every deletion.
