import base64
import json
import shlex
import subprocess
import textwrap
from urllib.parse import quote

import pytest

from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog, secrets_in
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.manifest.secrets import Secrets
from trimtab_agent.shared.masking import Mask, outcome_only

VALUE = "Zq7'w\"x\\é<k 9>&/Jv4"
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n-----END KEY-----\n"
OTHER_PEM = "-----BEGIN KEY-----\nanother-key-body\n-----END KEY-----\n"
VALUES = {"DB": VALUE, "PEM": PEM, "OTHER": OTHER_PEM, "items": "a-method's-name"}


@pytest.mark.parametrize("spell", [str, json.dumps, repr, shlex.quote, quote, lambda text: repr(text.encode())])
def test_a_value_is_masked_however_it_is_escaped(spell):
    assert Mask([VALUE])(f"said {spell(VALUE)} twice").translate(dict.fromkeys(b"b'\"")) == "said *** twice"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_value_is_masked_in_a_basic_header(user):
    header = base64.b64encode(f"{user}:{VALUE}".encode()).decode()
    assert len(Mask([VALUE])(header)) < 16 < len(header)


def test_each_line_of_a_value_is_masked_in_a_diff():
    assert Mask([PEM])("".join(f"+  {line}\n" for line in PEM.splitlines())) == "+  ***\n" * 4


def test_overlapping_values_leave_nothing_of_either():
    assert Mask(["abcdefgh", "efghijkl"])("<abcdefghijkl>") == "<***>"


def test_a_very_short_value_is_masked_only_as_a_word():
    assert Mask(["42"])("pin=42, port 8042") == "pin=***, port 8042"


@pytest.mark.parametrize("kept", [4, 7, 10, len(VALUE) - 1])
def test_what_a_cut_leaves_of_a_value_is_masked(kept):
    mask, filler = Mask([VALUE]), "." * 2000
    assert mask(filler + VALUE[:kept]) == f"{filler}***"
    assert mask(f"{filler}{VALUE[:kept]}\n[cut short]\n") == f"{filler}***\n[cut short]\n"
    assert mask(f"It exited.\n\ufffd{VALUE[-kept:]}{filler}") == f"It exited.\n\ufffd***{filler}"


def test_a_short_text_that_only_begins_like_a_value_stays():
    assert Mask(["production-2f9c"])("production") == "production"


@pytest.mark.parametrize(
    "said",
    [
        "mysql --password hunter2 failed",
        "mysql --db-password='hunter2 hunter2' failed",
        "PGPASSWORD=hunter2 psql failed",
        "postgres://app:hunter2@db failed",
        str(subprocess.CalledProcessError(1, ["mysql", "--password", "hunter2 hunter2", "failed"])),
    ],
)
def test_a_password_in_a_plugins_error_is_masked_though_it_is_no_secret(said):
    masked = Mask().message(f"plugins/db.py:3: RuntimeError: {said}")
    assert ("hunter2" in masked, "failed" in masked) == (False, True)


@pytest.mark.parametrize(
    ("kind", "output", "shown"),
    [
        ("http", "HTTP GET http://db/hunter2: 503 hunter2\nhunter2", "HTTP check: 503."),
        ("tcp", "TCP connect hunter2:80: Connection refused", "TCP check: Connection refused."),
        ("grpc", "gRPC check hunter2:80/hunter2: NOT_FOUND\nhunter2", "GRPC check: NOT_FOUND."),
        ("udp", "UDP connect hunter2:53: Success", "UDP check: Success."),
        ("h2ping", "HTTP/2 ping hunter2:443: Success", "H2PING check: Success."),
        ("alias", 'Alias of "hunter2": all checks pass', "The alias check has output."),
        ("script", "HTTP GET x: hunter2", "The script check has output."),
    ],
)
def test_a_sensitive_check_keeps_only_its_outcome(kind, output, shown):
    once = outcome_only(kind, output)
    assert once == outcome_only(kind, once) == f"{shown} The rest is withheld, as the service is sensitive."


def compiled(template, **options):
    files = {"site.yaml": b"resources: [{type: file, path: /a, template: t}]", "files/t": template.encode()}
    secrets = Secrets(VALUES)
    catalog = compile_catalog(read_site(files, **options), Subject("web1", "prod"), secrets)
    return catalog[0].content, catalog[0].sensitive, secrets_in(catalog, secrets)


@pytest.mark.parametrize(
    ("template", "content", "sent"),
    [
        ("{{ secrets.DB }}", VALUE, (VALUE,)),
        ("{{ secrets['items'] }}{{ secrets.items }}", VALUES["items"] * 2, (VALUES["items"],)),
        ("{% if host == 'db1' %}{{ secrets.DB }}{% endif %}", "", ()),
        ("{{ secrets.DB is defined }} {{ secrets.NONE | default('no') }}", "True no", ()),
        ("{{ secrets.PEM | indent(1) if secrets.OTHER }}", PEM.replace("\n", "\n ").rstrip(" "), (PEM,)),
    ],
)
def test_naming_a_secret_makes_a_file_sensitive_and_only_what_it_holds_is_sent(template, content, sent):
    assert compiled(template) == (content, True, sent)


@pytest.mark.parametrize("spelling", ["tojson", "urlencode", "e"])
def test_a_value_that_a_filter_escapes_is_sent_and_masked(spelling):
    content, _, sent = compiled(f"{{{{ secrets.DB | {spelling} }}}}")
    assert Mask(sent)(content).strip('"') == "***"


@pytest.mark.parametrize("use", ["secrets", "secrets[host]", "secrets.get('DB')", "secrets._values", "vars[secrets]"])
def test_secrets_are_read_only_by_a_key_that_is_written_out(use):
    with pytest.raises(BadRevision, match="files/t:1: read one secret at a time"):
        compiled(f"{{{{ secrets.DB }}}}{{{{ {use} }}}}")


def test_a_template_from_before_there_were_secrets_renders_as_it_did():
    assert compiled("{% set secrets = {'DB': 1} %}{{ secrets.DB }}") == ("1", False, ())
    assert compiled("{{ secrets is defined }}", is_stored=True) == ("False", False, ())


@pytest.mark.parametrize("fault", ["facts[secrets.DB]", "[].index(secrets.DB)", "secrets.DB + 1", "secrets.DB % 1"])
def test_an_error_never_quotes_a_secret(fault):
    with pytest.raises(BadRevision) as refusal:
        compiled(f"{{{{ {fault} }}}}")
    assert "Zq7" not in str(refusal.value)


@pytest.mark.parametrize("value", [r"""p@ss "q" \x/ü&<b>$HOME'Zq9""", "it's-ü-Zq9"])
@pytest.mark.parametrize("spell", [ascii, repr, lambda text: repr(repr(text)), lambda text: json.dumps(ascii(text))])
def test_a_value_is_masked_within_a_longer_python_string(value, spell):
    assert "<***>" in Mask([value])(spell(f'"a" <{value}>'))


@pytest.mark.parametrize("value", [bytes(range(32)).hex(), PEM, "short-one"])
@pytest.mark.parametrize("gap", ["\n", "\r\n", "\n    ", "\n+", "\n-", "\\n", " "])
@pytest.mark.parametrize("lead", [51, 52, 53])
def test_a_value_is_masked_in_wrapped_base64(value, gap, lead):
    lines = textwrap.wrap(base64.b64encode(b"." * lead + value.encode()).decode(), 76)
    start, *_, end = pieces = Mask([value])(gap.join(lines) + " failed").split("***")
    assert (len(start) <= 72, end.endswith(" failed"), set(pieces[1:-1]) <= {gap}) == (True, True, True)
    assert len(end.replace(gap, "")) <= len("Cg=== failed")


def test_wrapped_base64_is_masked_when_both_its_ends_are_cut():
    value = bytes(range(256)).hex()
    kept = base64.encodebytes(value.encode()).decode()[70:500]
    assert len(Mask([value])(kept).replace("***", "").replace("\n", "")) < 16
