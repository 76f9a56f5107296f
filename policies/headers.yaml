# yaml-language-server: $schema=../schemas/policy.json
# An agent may not claim another host or client address, in any argument that is declared as `headers`.

rules:
  - id: headers.strip
    control: header-stripping
    tools: ["*"]
    strip_headers:
      - host
      - forwarded
      - forwarded-for
      - x-forwarded
      - x-forwarded-*
      - x-original-*
      - x-host
      - x-real-ip
      - x-originating-ip
      - x-remote-*
      - x-envoy-external-address
      - x-appengine-user-ip
      - cf-connecting-ip*
      - cf-pseudo-ipv4
      - "*client-ip"
      - "*clientip"
