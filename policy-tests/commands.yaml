# yaml-language-server: $schema=../schemas/tests.json
principals:
  reader: {scopes: ["commands:read"]}
tests:
  - {name: listing the commands is a read, as: reader, call: list_commands, expect: allow, rule: commands.use}
  - {name: so is looking at the preview, as: reader, call: get_preview, expect: allow}
  - {name: a build is not, as: reader, call: build_site, expect: deny, rule: baseline.scope}
  - {name: nor is a deploy, as: reader, call: deploy_site, expect: deny, rule: baseline.scope}
  - {name: nor starting a preview, as: reader, call: start_preview, expect: deny, rule: baseline.scope}
  - {name: nor stopping it, as: reader, call: stop_preview, expect: deny, rule: baseline.scope}
  - {name: a build needs nobody, call: build_site, expect: allow}
  - {name: nor does a preview, call: start_preview, expect: allow}
  - {name: a deploy waits for a person, call: deploy_site, expect: approve, rule: commands.deploy}
  - {name: whatever its name, call: deploy_site, arguments: {name: staging}, expect: approve, rule: commands.deploy}
  - name: a build's outputs may fill the quota
    call: build_site
    facts: {storage_bytes: 1073741824, added_bytes: 1}
    expect: allow
  - name: but not pass it
    call: build_site
    facts: {storage_bytes: 1073741825, added_bytes: 1}
    expect: deny
    rule: sizes.quota
  - {name: an upstream's tool of that name inherits nothing, call: build_site, upstream: newcomer, expect: deny, rule: default}
