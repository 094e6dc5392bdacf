import pytest
from django.core.exceptions import ImproperlyConfigured

from project import environment


@pytest.mark.parametrize(("given", "name"), [("", "dc1"), (" EU_west-1\n", "eu_west-1")])
def test_a_name_is_read_as_consul_reads_it(monkeypatch, given, name):
    monkeypatch.setenv("TRIMTAB_DATACENTER", given)

    assert environment.datacenter("TRIMTAB_DATACENTER", "dc1") == name


@pytest.mark.parametrize("given", ["eu.west", "a b", "x" * 64, "Service"])
def test_a_name_that_dns_cannot_carry_is_refused(monkeypatch, given):
    monkeypatch.setenv("TRIMTAB_DATACENTER", given)

    with pytest.raises(ImproperlyConfigured, match="TRIMTAB_DATACENTER"):
        environment.datacenter("TRIMTAB_DATACENTER", "dc1")
