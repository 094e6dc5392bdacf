import json

import pytest

from trimtab_agent.shared.definitions import read_service
from trimtab_agent.shared.documents import parse_json
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import Service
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
        ({"Check": {"GRPC": "x:1", "Interval": "1s"}}, "Check.GRPC is not supported"),
        ({"Check": {"TTL": 30}}, "Check.TTL must be a duration with a unit"),
        ({"Check": {"TTL": "1m", "TCP": "x:1"}}, "Check.TTL or HTTP or TCP or Args is required, and only one"),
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
