"""The server's part in includes, and in types that an agent may be too old for."""

import pytest

from apps.environments import tasks
from apps.environments.models import Rollout, Run
from tests.support.sites import event

PLUGIN = b"def read(name): ...\ndef write(name, properties): ...\n"


@pytest.mark.parametrize(
    ("resource", "lacking"),
    [
        ("type: line, path: /a, line: a", "the type line"),
        ("type: file, path: /a, content: a, validate: cat %s", '"validate" on the type file'),
        ("type: directory, path: /a, source: www, purge: true", '"purge" on the type directory'),
        ("type: user, name: a, timeout: 5", '"timeout" on the type user'),
        ("type: directory, path: /a, source: www, purge: false", ""),
        ("type: user, name: a, shell: sh", ""),
        (
            "type: catalog_service, name: a, ports: [{name: b, port: 1, default: true}]",
            '"ports" on the type catalog_service',
        ),
        (
            "type: catalog_service, name: a, check: {grpc_use_tls: true, grpc: 'b:1', interval: 1s}",
            '"grpc_use_tls" on the type catalog_service',
        ),
        ("type: catalog_service, name: a, meta: {grpc: b}, check: {ttl: 1m, failures_before_critical: 1}", ""),
    ],
)
def test_an_agent_is_sent_nothing_that_it_would_pass_over(site, resource, lacking):
    new, old = site.add(2)
    old.abilities = ()
    site.push({"site.yaml": f"resources:\n- {{{resource}}}".encode(), "files/www/a/b": b"", "plugins/user.py": PLUGIN})
    site.settle()

    error = Run.objects.filter(host=old.host).first().error
    assert error.partition(". Upgrade the agent")[0] == (
        lacking and f"site.yaml:2: this host's agent is too old for {lacking}"
    )
    assert (bool(new.applied), bool(old.applied)) == (True, not lacking)
    assert Rollout.objects.get().state == ("halted" if lacking else "complete")


def test_a_diff_hides_the_secrets_and_variables_of_included_files_and_trees(site, api):
    def revision(word):
        role = (
            f"groups:\n- match: {{}}\n  variables: {{password: secret-a-{word}}}\n  resources:\n"
            f"  - {{type: file, path: /a, content: open-{word}}}\n"
            f"  - {{type: line, path: /b, line: secret-b-{word}, match: ^b, sensitive: true}}\n"
            "  - {type: directory, path: /c, source: keys, sensitive: true}\n"
        )
        return {"site.yaml": b"include: a.yaml", "a.yaml": role.encode(), "files/keys/k": f"secret-{word}".encode()}

    for word in ("one", "two"):
        text = api.get(f"/api/v1/rollouts/{site.push(revision(word)).pk}/diff/").text
        assert (f"open-{word}" in text, "secret-" in text) == (True, False)
    assert "Variables with a new value: password." in text


def test_a_line_that_is_marked_later_is_erased_though_it_had_no_match_and_its_file_had_a_secret(site, api):
    def revision(keys):
        lines = ("line: a=1, match: ^a, sensitive: true", keys)
        return {
            "site.yaml": "\n".join(["resources:", *(f"- {{type: line, path: /f, {each}}}" for each in lines)]).encode()
        }

    first = site.push(revision("line: b=hunter2"))
    assert "hunter2" in api.get(f"/api/v1/rollouts/{first.pk}/diff/").text

    second = site.push(revision("line: b=changed, match: ^b, sensitive: true"))

    assert not any("hunter2" in api.get(f"/api/v1/rollouts/{each.pk}/diff/").text for each in (first, second))


def test_what_a_validator_quoted_is_erased_once_its_file_is_marked(site):
    site.push("hunter2")
    (host,) = site.add()
    host.report((event("failed", message="The validate command exited with 1.\nbad word: hunter2"),))

    site.push({"site.yaml": b"resources: [{type: file, path: /etc/motd, content: x, sensitive: true}]"})
    tasks.erase_secrets()

    assert Run.objects.get(state="failed").events[0]["message"] == "The validate command exited with 1."
