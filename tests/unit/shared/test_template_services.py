import pytest

from trimtab_agent.shared.catalog import ListedNode, ListedService, Slice
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog, files_that_follow
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.manifest.secrets import Secrets
from trimtab_agent.shared.manifest.service_lists import Query, Services, passing_instances
from trimtab_agent.shared.services import NamedPort, Service, TaggedAddress

MANIFEST = b"resources: [{type: file, path: /a, template: t}, {type: file, path: /b, template: plain}]"
HOSTILE = "{{ secrets.DB }}{% include 'x' %}"
INSTANCE = {"id": "a", "host": "h", "address": "::1", "port": 80, "tags": [HOSTILE], "meta": {"z": HOSTILE, "aa": ""}}


def compiled(template, services):
    site = read_site({"site.yaml": MANIFEST, "files/t": template.encode(), "files/plain": b"{{ host }}"})
    return site, compile_catalog(site, Subject("web1", "prod"), Secrets({"DB": "hunter2"}), services)


def render(template):
    return compiled(template, Services(lambda _: [INSTANCE]))[1][0].content


def test_tags_and_meta_stay_text_and_meta_is_in_the_order_of_its_keys():
    template = (
        "{% for each in services('api') %}{{ each.tags[0] }}|{{ each.meta.z }}|{{ each.meta | list }}{% endfor %}"
    )
    assert render(template) == f"{HOSTILE}|{HOSTILE}|['aa', 'z']"


def test_an_instance_has_its_named_ports_and_tagged_addresses():
    ports = NamedPort("web", 80, True), NamedPort("metrics", 9090)
    service = Service("a", "api", port=80, ports=ports, tagged_addresses={"wan": TaggedAddress("192.0.2.1", 443)})
    listed = Slice({"h": ListedNode("h", "", "", {"environment": "prod"}, 1, 1)}, (ListedService("h", service, 1, 1),))
    services = Services(lambda _: passing_instances(listed, Query("api", "", "prod")))
    template = "{% for each in services('api') %}{{ each.ports }} {{ each.tagged_addresses.wan.address }}{% endfor %}"

    assert compiled(template, services)[1][0].content == "{'metrics': 9090, 'web': 80} 192.0.2.1"


def test_only_a_file_whose_template_made_the_call_follows():
    services = Services(lambda _: [])
    site, catalog = compiled("{{ services('api') }}", services)
    assert [each.path for each in files_that_follow(site, catalog, services)] == ["/a"]


def test_a_template_that_does_not_call_it_keeps_the_name_for_itself():
    assert render("{{ services | default('mine') }}") == "mine"


def test_without_a_catalog_the_call_is_refused_and_not_taken_for_an_empty_list():
    with pytest.raises(BadRevision, match=r"files/t:2: services\(\) reads the server's catalog"):
        compiled("\n{{ services('api', allow_empty=true) }}", None)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ services() }}", "does not take these arguments"),
        ("{{ services('api', tags='v2') }}", "does not take these arguments"),
        ("{{ services(api) }}", '"api" is not defined'),
        ("{{ services('api', tag=2) }}", "one line of text"),
        ("{{ services('') }}", "one line of text"),
        ("{{ services('api', environment='*') }}", "an environment's name"),
        ("{{ services('api', allow_empty='no') }}", "true or false"),
        ("{% for n in range(101) %}{{ services('a' ~ n) }}{% endfor %}", "more than 100 lists"),
        ("{{ services('api')[0].tags.append('x') }}", "not offered"),
    ],
)
def test_a_wrong_call_names_its_cause(template, message):
    with pytest.raises(BadRevision, match=message):
        render(template)
