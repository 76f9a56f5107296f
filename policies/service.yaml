# yaml-language-server: $schema=../schemas/policy.json
# Requests to a site's own server. As `headers` is declared, headers.yaml strips it.

tools:
  - backend: service
    match: read_service
    access: read
    arguments: {headers: headers}
  - backend: service
    match: request_service
    arguments: {headers: headers}

rules:
  - id: service.use
    description: Agents send requests to the site's own loopback port.
    control: loopback-service
    tools: ["*"]
    when: {backend: service}
    effect: allow

  - id: service.delete
    control: always-approve
    tools: [request_service]
    when: {backend: service, arguments.method: DELETE}
    effect: approve
    message: A person confirms every deletion.
