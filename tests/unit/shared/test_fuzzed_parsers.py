"""Sound texts, damaged at random. TRIMTAB_TEST_EXAMPLES=50000 makes it a longer search, with a new seed."""

import base64
import contextlib
import os

from hypothesis import example, given, settings
from hypothesis import strategies as st

from trimtab_agent.config.resources import key_lines
from trimtab_agent.shared.acl import parse_policy
from trimtab_agent.shared.consul_selectors import HEALTH_ENTRY
from trimtab_agent.shared.definitions import read_service
from trimtab_agent.shared.documents import parse_json_or_hcl
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.filters import matching, parse_filter
from trimtab_agent.shared.resources import AuthorizedKey
from trimtab_agent.shared.ssh_keys import are_known_options, parse_public_key
from trimtab_agent.shared.text import is_one_line, is_storable
from trimtab_agent.shared.tree import BadInput

SEARCH = int(os.environ.get("TRIMTAB_TEST_EXAMPLES", 0))
fuzzing = settings(max_examples=SEARCH or 40, derandomize=not SEARCH)
ODD = [
    *"\"'`\\{}[](),.=#<-/* \t\r\n\0\x0b\x85\u2028\ufeffé٣²",
    r"\ud800",
    r"\u0000",
    r"\"",
    "/*",
    "<<E\n",
    "9" * 30,
    "1e999",
]


@st.composite
def damaged(draw, *texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 0, 1, 3, 12]))
        piece = draw(
            st.sampled_from(["", text[start:end] * 2, text[start:end] * 40, *ODD]) | st.characters(codec="utf-8")
        )
        text = text[:start] + piece + text[end:]
    return text


@contextlib.contextmanager
def refusable():
    """A refusal is stored and sent, so it must be sound text itself."""
    try:
        yield
    except BadInput as error:
        assert is_one_line(str(error))  # noqa: PT017 (most texts raise nothing)


@fuzzing
@given(
    damaged(
        'service "web" { policy = "write" } # own\nnode_prefix "" {\n  policy = "read"\n}\nacl = "read"',
        'service = { "a\\u00e9" = { policy = "deny" } } /* old */ agent "x" { policy = "read" }',
        '{"service": {"web": {"policy": "write"}}, "node_prefix": [{"": {"policy": "read"}}]}',
    )
)
@example('service "a\\\u2028" {}')
def test_a_policy_is_refused_or_gives_sound_rules(text):
    with refusable():
        assert all(is_one_line(rule.name) and rule.level in ("read", "write", "deny") for rule in parse_policy(text))


@fuzzing
@given(
    damaged(
        'name = "web"\nport = 80\ntags = ["a", "b",]\nmeta { k = "v" }\nweights = { passing = 2, warning = 1 }',
        'name = "db"\ncheck {\n http = "http://db:1/x"\n interval = "1.5s"\n notes = <<-E\n  a\n  E\n}',
        '{"name": "web", "port": 80, "checks": [{"ttl": "10s", "notes": "n"}, {"tcp": "db:1", "interval": "1m"}]}',
    )
)
def test_a_service_file_is_refused_or_gives_text_that_can_be_stored(text):
    with refusable():
        service = read_service(Fields(parse_json_or_hcl(text)), allow_scripts=False).service
        assert is_storable("".join((service.id, service.name, *service.tags, *service.meta, *service.meta.values())))


ENTRY = {
    "Node": {"Node": "a"},
    "Service": {"Port": 80, "Tags": ["v1"], "Meta": {"k": "v"}},
    "Checks": [{"Status": "x"}],
}


@fuzzing
@given(
    damaged(
        'Service.Port == 80 and not ("v1" in Service.Tags or Service.Meta["k"] != `v`)',
        'Checks.Status not contains "x" or Service.Meta.k.x is not empty or Node.Meta is empty',
        'k in Service.Meta and Service.Weights.Passing != "1" and Checks.ServiceTags is empty',
        r"Service.Service matches `^(w|x)[a-z]{1,3}\b` or Checks.Status not matches crit",
    )
)
def test_a_filter_is_refused_or_its_negation_matches_just_what_it_does_not(text):
    with refusable():
        found = matching(parse_filter(text, HEALTH_ENTRY), [ENTRY])
        assert matching(parse_filter(f"not ({text})", HEALTH_ENTRY), [ENTRY]) != found


BLOB = base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(range(32))).decode()
KEY_LINES = damaged(
    f"ssh-ed25519 {BLOB} ada@laptop",
    f'restrict,command="echo \\"a b\\"",from="10.*" ssh-ed25519\t{BLOB}  two words',
    f'command="ssh-ed25519 {BLOB[:-2]}AA x" ssh-ed25519 {BLOB}',
)


@fuzzing
@given(KEY_LINES)
@example(f'command="echo {BLOB[:-2]}AA x" ssh-ed25519 {BLOB}')
def test_a_key_that_a_manifest_takes_is_the_one_that_the_agent_writes_and_finds_again(text):
    key = parse_public_key(text) if is_one_line(text.replace("\t", " ")) else None
    if key and are_known_options(key.options):
        fields = key._asdict() | {"blob": base64.b64encode(key.blob).decode()}
        line, written = key_lines.declared_line(AuthorizedKey(path="p", user="ada", **fields))
        assert (written.fingerprint, parse_public_key(line.decode())) == (key.fingerprint, key)
        assert key_lines.parse(text.encode()) == written


@fuzzing
@given(st.lists(KEY_LINES, max_size=3))
@example([f'a\\" ssh-ed25519 {BLOB}', f'a\\""," ssh-ed25519 {BLOB}', f'a\\"b" ssh-ed25519 {BLOB}'])
def test_removing_a_key_from_any_file_keeps_every_other_byte(texts):
    content, blob = "\n".join(texts).encode(), base64.b64decode(BLOB)
    lines = [(line, key_lines.parse(line)) for line in key_lines.split_lines(content)]

    left = key_lines.split_lines(key_lines.edited(lines, {blob: b""}))

    assert key_lines.edited(lines, {}) == content
    assert not [line for line in left if (key := parse_public_key(line.decode())) and key.blob == blob]
    assert left == [line for line, key in lines if not key or key.blob != blob]
