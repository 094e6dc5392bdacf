import pytest

from trimtab_agent.shared.manifest import budget
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site

MANIFEST = b"variables: {port: 80, copy: 1, password: hunter2}\nresources: [{type: file, path: /a, template: t}]"
FACTS = {"os": {"id": "debian"}, "disks": [{"name": "b", "gb": 2}, {"name": "a", "gb": 1}]}


def read(template):
    return read_site({"site.yaml": MANIFEST, "files/t": template.encode()})


def render(template):
    return compile_catalog(read(template), Subject("web1", "prod", {"tier": "front"}, FACTS, {"port": 81}))[0].content


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ host }} {{ environment }} {{ labels.tier }} {{ facts.os.id }}\n", "web1 prod front debian\n"),
        ("\ufeff{{ vars.port }}\r\n{{ vars.copy }} é<", "81\n1 é<"),
        ("{{ vars.nope | default(2 ** 10 * 3) }} {{ vars.nope is defined }} {{ 'os' in facts }}", "3072 False True"),
        ("{{ facts.disks | sort(attribute='name') | map(attribute='gb') | join(',') }}", "1,2"),
        ("{{ facts.disks | selectattr('gb', 'gt', 1) | list | tojson }}", '[{"gb": 2, "name": "b"}]'),
        ("{% for k, v in labels.items() if v %}{{ loop.index ~ k.upper() }}{% endfor %}", "1TIER"),
        ("{% macro m(a) %}{{ '%03d' % a }}{% endmacro %}{{ m(7) }} {{ '-'.join(host.split('e'))[1:] }}", "007 -b1"),
        ("{% set n = namespace(a=0) %}{% for i in range(2000) %}{% set n.a = i %}{% endfor %}{{ n.a }}", "1999"),
        ("{% filter indent(2, true) %}a\nb{% endfilter %}", "  a\n  b"),
    ],
)
def test_rendering(template, expected):
    assert render(template) == expected


@pytest.mark.parametrize(
    "fault",
    [
        *("{{ a hunter2 }}", "{% hunter2 %}", "{% include 'hunter2' %}", "{% import 'hunter2' as a %}"),
        *("{% if host %}{{ [1] | random }}{% endif %}", "{{ 1 is hunter2 }}"),
    ],
)
def test_a_template_that_cannot_work_is_refused_at_push(fault):
    with pytest.raises(BadRevision, match=r"^files/t:2: ") as refusal:
        read(f"fine\n{fault}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("vars.prot", '"prot" is not defined'),
        ("[vars.prot]", '"prot" is not defined'),
        ("facts[vars.password]", "a value used here is not defined"),
        ("[].index(vars.password)", "ValueError"),
        ("1 // 0", "divides by zero"),
        ("host.__class__", "not offered"),
        ("facts.disks.append(1)", "not offered"),
        ("'{0}'.format(host)", "not offered"),
        ("vars.items", "prints a function"),
        ("'%c' % 0", "NUL"),
        ("'x' * 5000000", "larger than 4 MiB"),
    ],
)
def test_a_fault_in_rendering_names_no_value(expression, expected):
    with pytest.raises(BadRevision, match=r"^files/t:1: ") as refusal:
        render(f"{{{{ {expression} }}}}")
    assert expected in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def doubling(step):
    return "{% set n = namespace(a=host) %}{% for i in range(99) %}{% set n.a = " + step + " %}{% endfor %}"


@pytest.mark.parametrize(
    "runaway",
    [
        "{% set r = range(300) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}",
        "{% set r = 'x' * 9999 %}{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(30) }}",
        *(doubling(step) for step in ("n.a ~ n.a", "n.a + n.a", "[n.a, n.a]", "namespace(a=n.a, b=n.a)")),
        *("{{ 9 ** (9 ** 9) }}", "{{ 'x' * 10 ** 9 }}", "{{ 10 ** 9 * [1] }}", "{{ '%999999999s' % 1 }}"),
        *("{{ 'x' | center(999999999) }}", "{{ host.zfill(10 ** 9) }}", "{{ [1] | slice(10 ** 9) }}"),
        *("{{ ('x' * 30000).replace('', 'y' * 30000) }}", "{{ 5 | round(-999999999) }}"),
    ],
)
def test_a_runaway_ends_with_its_line(runaway, monkeypatch):
    monkeypatch.setattr(budget, "MOST_STEPS", 20_000)
    with pytest.raises(BadRevision, match=r"^files/t:2: the templates do too much work"):
        render(f"fine\n{runaway}")


def test_a_filter_that_is_not_offered_is_named():
    with pytest.raises(BadRevision, match='the filter "b64encode" is not offered'):
        read("{{ host | upper | b64encode }}")
