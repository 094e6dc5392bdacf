"""A service file means what it means to Consul, or its message gives the line, the cause and the cure."""

import pytest

from tests.support.service_files import PORT, READ_BY_CONSUL, hcl, json
from trimtab_agent.services.files import ConfigFolder


def read(folder, suffix, text):
    folder.mkdir(exist_ok=True)
    (folder / f"shop.{suffix}").write_text(text)
    (file,) = ConfigFolder(folder).read()
    return file


@pytest.mark.parametrize(("suffix", "text", "plain"), READ_BY_CONSUL)
def test_what_consul_reads_plainly_loads(tmp_path, suffix, text, plain):
    file = read(tmp_path / "typed", suffix, text)

    assert file.problems == []
    assert len(file.services) == 1
    assert file.services == read(tmp_path / "plain", "hcl", plain).services


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("json", json('"connect": {"proxy": {}}'), "line 3: service.connect is not supported"),
        ("hcl", hcl("connect { sidecar_service {} }"), "line 3: service.connect is not supported"),
        ("hcl", hcl("connect { sidecar {} }"), 'line 3: unknown field "service.connect.sidecar"'),
        ("hcl", hcl("proxy { expose {} }"), "line 3: service.proxy is not supported"),
        ("hcl", hcl('check { http = "" }'), "line 3: service.check.TTL or HTTP, TCP"),
        ("hcl", hcl('check { tll = "" }'), 'line 3: unknown field "service.check.tll"'),
        ("hcl", hcl('check { ttl = "1m", service_id = "db" }'), "line 3: service.check.service_id is not the ID"),
        ("hcl", hcl('check { ttl = "1m", id = "a", check_id = "b" }'), "line 3: service.check.check_id differs"),
        ("json", json('"port": 1,\n"port": 2'), "line 4: service.port is given twice; keep one"),
    ],
)
def test_nothing_is_dropped_unseen(tmp_path, suffix, text, message):
    file = read(tmp_path, suffix, text)

    assert file.services == []
    assert file.problems[0].startswith(message)


@pytest.mark.parametrize(
    ("suffix", "text", "line", "cure"),
    [
        ("json", json('"port": 8080.5'), 3, "service.port must be a whole number from 0 to 65535"),
        ("json", json('"tags": ["a\\": "], "meta": {"b": ":"},\n"port": "80"'), 4, "65535, without quotes"),
        ("json", '{\n"Name": "shop"}', 2, 'move it inside "service" or "check"'),
        ("hcl", hcl("port = 010"), 3, "drop the 0"),
        ("hcl", hcl('tags = "a"'), 3, 'such as ["one", "two"]'),
        ("hcl", hcl("port: 80"), 3, "write key = value, with text in double quotes"),
        ("hcl", hcl("adress = ''"), 3, "use double ones"),
        ("hcl", hcl('adress = "a"'), 3, 'did you mean "address"?'),
        ("hcl", hcl('check { script = "true", interval = "1s" }'), 3, 'such as ["/bin/sh", "-c", "..."]'),
        ("hcl", hcl('check { docker_container_id = "a", args = ["b"], interval = "1s" }'), 3, '|| exit 2"]'),
        ("hcl", hcl('tagged_addresses { wan = "192.0.2.1" }'), 3, "port = 443 }"),
        ("hcl", PORT.replace("service", "servce"), 1, 'did you mean "service"?'),
        ("hcl", 'service "shop" { port = 80 }', 1, "as a field inside the definition"),
    ],
)
def test_a_refusal_gives_the_line_and_the_cure(tmp_path, suffix, text, line, cure):
    (problem,) = read(tmp_path, suffix, text).problems

    assert problem.startswith(f"line {line}: ")
    assert problem.endswith(cure)


def test_the_log_names_the_settings_and_files_that_are_passed_over(tmp_path, caplog):
    (tmp_path / "web.hcl.txt").write_text(PORT)

    read(tmp_path, "hcl", 'encrypt = "secret"\nlog_level = "INFO"\n' + PORT)

    assert caplog.messages == [
        f"{tmp_path}: skipping what does not end in .hcl or .json: web.hcl.txt.",
        f"{tmp_path / 'shop.hcl'}: ignoring these settings of Consul's own agent: encrypt, log_level.",
    ]
