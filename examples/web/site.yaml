# A load balancer and app servers. docs/web-example.md walks through it.
include: [roles/app.yaml, roles/balancer.yaml]
variables:
  greeting: Hello
