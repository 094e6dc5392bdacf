"""The server's part in includes, and in types that an agent may be too old for."""

import pytest

from apps.environments.models import Rollout, Run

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
