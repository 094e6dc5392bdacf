import json

import pytest

from trimtab_agent.shared.definitions import read_service
from trimtab_agent.shared.documents import parse_json
from trimtab_agent.shared.durations import format_duration
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import Service, ServiceReport, service_digest
from trimtab_agent.shared.tree import BadInput


def read(**body):
    return read_service(Fields(parse_json(json.dumps({"Name": "web", **body}))), allow_scripts=False)


def test_the_id_defaults_to_the_name_and_checks_are_numbered():
    assert read().service == Service("web", "web")
    assert [check.id for check in read(Check={"TTL": "1m"}).checks] == ["service:web"]
    assert [check.id for check in read(Checks=[{"TTL": "1m"}] * 2).checks] == ["service:web:1", "service:web:2"]


def test_what_real_clients_send_blank_is_accepted():
    registration = read(
        Check={}, Checks=None, Kind="", Proxy={"MeshGateway": {}}, Connect=None, enable_tag_override=True
    )

    assert (registration.checks, registration.service.enable_tag_override) == ((), True)


def test_a_service_has_the_digest_that_release_1_gives_it():
    service = read(Port=80, Tags=["a"], TaggedAddresses={}, Ports=None).service

    assert service_digest(ServiceReport(service)) == "f11bdad173e02e99b2b65df57d8e7ab1"


def test_the_default_of_the_named_ports_is_the_port_and_may_be_sent_back():
    ports = [
        {"Name": "http", "Port": 80},
        {"Name": "metrics", "Port": 80},
        {"Name": "tls", "Port": 443, "Default": True},
    ]

    assert read(Ports=ports).service.port == 443
    assert read(Ports=ports, Port=443) == read(Ports=ports)


def test_failures_before_warning_follows_failures_before_critical():
    (check,) = read(
        Check={"TCP": "x:1", "Interval": "1s", "FailuresBeforeWarning": 0, "FailuresBeforeCritical": 3}
    ).checks

    assert (check.success_before_passing, check.failures_before_warning, check.failures_before_critical) == (1, 3, 3)


def test_an_alias_cannot_start_as_passing():
    assert read(Check={"AliasService": "db", "Status": "passing"}).checks[0].initial == "critical"


@pytest.mark.parametrize("text", ["250µs", "500ms", "1.5s", "10s", "1m0s", "2m30s", "1h0m0s", "25h1m0.25s"])
def test_a_duration_reads_back_as_go_writes_it(text):
    assert format_duration(read(Check={"TTL": text}).checks[0].ttl) == text


def test_a_number_is_nanoseconds():
    assert read(check={"ttl": 60_000_000_000}).checks[0].ttl == 60


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"Name": " "}, "Name is required"),
        ({"ID": "a\nb"}, "ID holds a control character"),
        ({"ID": "\ud800"}, "ID holds a NUL or a broken Unicode character"),
        ({"Port": "80"}, "Port must be a whole number"),
        ({"Port": True}, "Port must be a whole number"),
        ({"Port": -1}, "Port must be a whole number"),
        ({"Port": 1, "port": 2}, "port is given twice"),
        ({"Address": "0.0.0.0"}, "Address must be one that others can reach"),
        ({"Tags": "a"}, "Tags must be a list"),
        ({"Meta": {"consul-x": "y"}}, 'Meta key "consul-x" must be'),
        ({"Weights": {"Passing": 0}}, "Weights.Passing must be a whole number from 1"),
        ({"Connect": {"Native": True}}, "Connect is not supported"),
        ({"Connect": {"SidecarService": {}}}, "Connect is not supported"),
        ({"Check": {"GRPC": "x/y", "Interval": "1s"}}, "Check.GRPC must be HOST:PORT or HOST:PORT/SERVICE"),
        ({"Check": {"UDP": "x:53"}}, "Check.Interval is required for a udp check"),
        ({"Check": {"AliasService": "a", "TTL": "1m"}}, "Check.TTL or HTTP, TCP"),
        ({"Check": {"TTL": "1m", "FailuresBeforeWarning": 2}}, "Check.FailuresBeforeWarning can't be higher"),
        ({"TaggedAddresses": {"wan": "192.0.2.1"}}, "TaggedAddresses.wan must be a block with an address and a port"),
        ({"TaggedAddresses": {"wan": {"Address": "::"}}}, "TaggedAddresses.wan.Address must be one that others can"),
        ({"TaggedAddresses": {"w\0": {}}}, "TaggedAddresses has the tag"),
        ({"Ports": [{"Name": "a", "Port": 1}]}, "Ports must have exactly one with default = true"),
        ({"Ports": [{"Name": "a", "Default": True}]}, "Ports[0].Port is required"),
        ({"Ports": [{"Name": "a", "Port": 1}] * 2}, 'Ports[1].Name "a" is used twice'),
        ({"Port": 2, "Ports": [{"Name": "a", "Port": 1, "Default": True}]}, "Port differs from the default one"),
        ({"Check": {"TTL": 30}}, "Check.TTL must be a duration with a unit"),
        ({"Check": {"TTL": "1m", "TCP": "x:1"}}, "Check.TTL or HTTP, TCP"),
        ({"Check": {"TCP": "x:1"}}, "Check.Interval is required for a tcp check"),
        ({"Check": {"TCP": "x:70000", "Interval": "1s"}}, "Check.TCP must be HOST:PORT"),
        ({"Check": {"HTTP": "file:///etc/passwd", "Interval": "1s"}}, "Check.HTTP must be an http:// or https:// URL"),
        ({"Check": {"HTTP": "http://x", "Interval": "1s", "Header": {"A": ["b\r\nC: d"]}}}, "Check.Header must have"),
        ({"Check": {"TTL": "1m", "CheckID": "serfHealth"}}, 'Check.CheckID "serfHealth" is reserved'),
        ({"Checks": [{"TTL": "1m", "CheckID": "a"}] * 2}, 'Checks[1].CheckID "a" is used twice'),
    ],
)
def test_a_bad_field_is_named(body, message):
    with pytest.raises(BadInput) as raised:
        read(**body)
    assert str(raised.value).startswith(message)
