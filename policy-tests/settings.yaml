# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ["settings:read"]}
tests:
  - {name: getting the settings is a read, as: reader, call: get_settings, expect: allow, rule: settings.use}
  - name: changing them is not
    as: reader
    call: update_settings
    arguments: {values: {TITLE: Shop}}
    expect: deny
    rule: baseline.scope
  - name: values and secrets are set without a person
    call: update_settings
    arguments: {values: {TITLE: Shop}, secrets: {API_TOKEN: example}}
    expect: allow
  - name: a removal waits for one
    call: update_settings
    arguments: {remove: [TITLE]}
    expect: approve
    rule: settings.remove
  - name: an upstream's tool of that name inherits nothing
    call: update_settings
    upstream: newcomer
    arguments: {remove: [TITLE]}
    expect: deny
    rule: default
