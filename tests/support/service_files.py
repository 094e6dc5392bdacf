"""Service files that Consul reads, and what each means. The system tests ask Consul whether it still does."""


def hcl(body):
    return f'service {{\n  name = "shop"\n  {body}\n}}\n'


def json(body):
    return f'{{"service": {{\n  "name": "shop",\n  {body}\n}}}}\n'


PORT, TTL = hcl("port = 8080"), hcl('check { ttl = "90s" }')
TAGGED = hcl('tagged_addresses { wan { address = "192.0.2.1", port = 443 } }')
GRPC = hcl('check { grpc = "127.0.0.1:80", grpc_use_tls = true, interval = "1s", failures_before_critical = 3 }')
# The suffix, the text, and the plainest HCL of the same meaning.
READ_BY_CONSUL = [
    ("json", json('"port": 8080.0'), PORT),
    ("json", json('"Port": 8.08e3, "tags": null, "check": null'), PORT),
    ("json", '{"datacenter": "dc1", "service": [{"name": "shop", "port": 8080}]}', PORT),
    ("hcl", 'datacenter = "dc1"\nlog_level = "INFO"\nports { dns = 53 }\n' + PORT, PORT),
    ("hcl", json('"port": 8080'), PORT),
    ("hcl", hcl("port = 0x1f90"), PORT),
    ("hcl", hcl("port = 8080.0 // note"), PORT),
    ("hcl", hcl('port = 8080, kind = "", connect { native = false }, proxy {}, meta {}, checks = []'), PORT),
    ("hcl", 'services = [\n  {\n    Name = "shop",\n    Port = 8080,\n  },\n]', PORT),
    ("hcl", 'service\n{\n  "name" = "\\x73ho\\160"\n  port = 8080\n}', PORT),
    ("hcl", hcl('checks { ttl = "1.5m", interval = "0s" }'), TTL),
    ("hcl", hcl('check = { ttl = "+1m30s", success_before_passing = 1, failures_before_critical = 1 }'), TTL),
    ("hcl", hcl('check { tcp = ":80", interval = "1s" }'), hcl('check { tcp = "127.0.0.1:80", interval = "1s" }')),
    ("hcl", hcl('tagged_addresses = { wan = { address = "192.0.2.1", port = 443 } }'), TAGGED),
    ("json", json('"tagged_addresses": {"wan": {"address": "192.0.2.1", "port": 443}}'), TAGGED),
    ("hcl", GRPC.replace('"127.0.0.1:80"', '":80/", success_before_passing = 0'), GRPC),
    ("hcl", hcl('checks = [{ alias_service = "db", interval = "10s" }]'), hcl('check { alias_service = "db" }')),
    (
        "hcl",
        hcl('check { ttl = "90s", shell = "/bin/bash", output_max_size = 8192, failures_before_critical = 3 }'),
        TTL,
    ),
    ("hcl", PORT + 'check { id = "up", ttl = "9s" }', PORT),
    ("hcl", hcl('meta = [{ a = "${b("c")}" }]'), hcl('meta { a = "$\\u007bb(\\"c\\")}" }')),
]
