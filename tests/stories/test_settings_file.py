"""`trimtab export` and `trimtab apply` against the real API."""

import contextlib
import io
import itertools
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from apps.access.models import Policy, Tenant, Token
from apps.agents.models import Environment, Host
from apps.alerts.models import Route
from apps.consul.models import Cluster
from apps.core import changes
from apps.core.actor import SYSTEM
from apps.core.changes import current_index
from apps.core.models import AuditEntry
from apps.core.rest.sections import Section
from apps.core.snapshots import differ
from apps.environments.models import Rollout, Rule, Setup
from apps.hypervisors.models import SchedulerSettings
from apps.openstack.cures.models import BootCredential
from apps.puppet.models import ClassSet
from apps.settings_file import applying, reading
from apps.settings_file.api import sections_for
from project import cli
from tests.support.settings_files import EVERYTHING, SECRETS
from tests.support.specimens import undone
from trimtab_agent.shared.manifest.problems import BadRevision, Problems
from trimtab_agent.system import rest_client


@pytest.fixture
def trimtab(api, tmp_path, monkeypatch, capsys):
    def call(route, body=None):
        answer = (
            api.post(f"/api/v1/{route}", body, content_type="application/json") if body else api.get(f"/api/v1/{route}")
        )
        if answer.status_code != 200:
            (said,) = answer.json().values()
            raise rest_client.CallFailed(said if isinstance(said, str) else "\n".join(said), answer.status_code)
        return 200, answer.json()

    def trimtab(*words, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["trimtab", *words])
            status = cli.main()
        out, err = capsys.readouterr()
        assert "hidden" not in re.sub('"hidden":', "", out + err)
        return SimpleNamespace(status=status, out=out, err=err)

    Environment.default()
    Policy.objects.filter(tokens__role="admin").delete()  # the fixture's own
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(applying, "time", SimpleNamespace(monotonic=lambda: 0))  # however crowded the machine is
    monkeypatch.setattr(rest_client, "call", call)
    return trimtab


@pytest.fixture
def apply(trimtab):
    def apply(text, *words, status=0, **variables):
        Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        before = state()
        done = trimtab("apply", "s.yaml", *words, **variables)
        assert done.status == status, done.out + done.err
        assert not status or state() == before
        return done.err if status == 1 and "--json" not in words else done.out

    return apply


@pytest.fixture
def filled(apply):
    apply(EVERYTHING, **SECRETS)


def sections():
    return sections_for(SimpleNamespace(auth=SYSTEM))


def state():
    stored = [[values for _, values in section.stored().values()] for section in sections()]
    return stored, AuditEntry.objects.count(), current_index()


def variables_of(name):
    return Setup.objects.get(environment__name=name).variables


def test_a_file_is_applied_through_the_actions_and_a_second_time_changes_nothing(apply):
    planned = apply(EVERYTHING, "--plan", status=2, **SECRETS)
    done = apply(EVERYTHING, **SECRETS)

    assert done == planned.replace("would be ", "")
    assert "+ consul_clusters/dc1\n" in done
    assert '~ scheduler\n    strategy: "spread" -> "pack"\n' in done
    assert variables_of("prod") == {"port": 8080, "version": "1.10", "proxy": None}
    assert (Cluster.objects.get().sealed_token, SchedulerSettings.current().cpu_ratio) == ("hidden-token", 2)
    assert BootCredential.objects.get().cloud.application_credential_id == "0123"
    assert ClassSet.objects.get(host="db-1").classes == {"mysql::server": {"root_password": "hidden-password"}}
    logged = {entry.action: entry.detail for entry in AuditEntry.objects.filter(actor_kind="token")}
    assert {"policy.create", "route.create", "rule.create", "consul-cluster.create"} < logged.keys()
    assert (logged["settings.apply"], "hidden" in str(logged)) == ({"added": 14, "changed": 1}, False)

    before = state(), Cluster.objects.get().edition
    assert apply(EVERYTHING, "--prune", **SECRETS) == "Nothing to change.\n"
    assert apply(EVERYTHING, "--prune").endswith("Nothing to change.\n")
    assert (state(), Cluster.objects.get().edition) == before


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_an_export_restores_all_that_was_stored(trimtab, apply, api, form):
    texts = [
        "no",
        "1.10",
        "0644",
        "1e3",
        "0o7",
        "1:30",
        "~",
        "",
        " a ",
        "a\n",
        "a\n\n",
        "\n",
        "a\r\nb",
        " a\n\tb",
        "é",
        "#",
    ]
    texts += [
        "\xa0a",
        "\u201ca\u201d",
        "a\u2028b",
        "a\x85b",
        "\x1b",
        "2027-01-01",
        "true",
        "a: b",
        "*a",
        "a\n...\nb",
        "=",
    ]
    odd = {"texts": texts, "numbers": [1, 1.0, -0.5, 1e-07, 1e22, 2**70, True, None], "keys": dict.fromkeys(texts, 1)}
    with undone():
        apply(EVERYTHING, **SECRETS)
        assert (
            api.post("/api/v1/environments/", {"name": "1.10", "description": "no", "variables": odd}).status_code
            == 201
        )
        exported, stored = trimtab("export", *form).out, state()[0]

    apply(exported, "--prune", **SECRETS)

    assert not differ(state()[0], stored)
    assert trimtab("export", *form).out == exported
    assert yaml.safe_load(exported)["environments"][0]["variables"]["texts"] == texts


def test_an_export_is_sorted_and_a_change_is_one_line_of_it(trimtab, api, filled):
    before = trimtab("export").out.split("\n")
    api.patch("/api/v1/policies/web/", {"rules": Policy.objects.get(name="web").rules.replace("write", "read")})
    after = trimtab("export").out.split("\n")

    assert [new for old, new in zip(before, after, strict=True) if old != new] == ['        policy = "read"']
    routes = yaml.safe_load(trimtab("export", "alert_routes").out)
    assert (list(routes), [each["name"] for each in routes["alert_routes"]]) == (
        ["alert_routes"],
        ["hook", "mail", "pager"],
    )
    assert "is not one of: policies" in trimtab("export", "routes").err


def test_an_export_withholds_puppets_passwords_and_gives_each_its_own_variable(trimtab, apply, api):
    held = {"db": {"a-b": {"pw": "hidden-1"}, "a_b": {"pw": "hidden-2"}}, "apiKeys": ["hidden-3"], "bypass": "a"}
    held |= {"dsn": "postgres://app:hidden@db/app", "password_file": "/etc/pw"}
    api.post("/api/v1/puppet/classes/", {"host": "db-1", "parameters": held})

    exported = trimtab("export")

    assert len(set(re.findall(r"\$TRIMTAB_APPLY_\w+", exported.out))) == 4
    assert "written out: 2." in exported.err
    assert apply(exported.out, "--prune").endswith("Nothing to change.\n")


def test_variables_are_exported_whatever_their_names_and_secrets_never(trimtab, apply, api):
    variables = {"csrf_token": "header", "first_pass": "lint"}
    with undone():
        api.post("/api/v1/environments/", {"name": "prod", "variables": variables})
        assert api.put("/api/v1/environments/prod/secrets/KEY/", {"value": "hidden"}).status_code < 300
        exported = trimtab("export")

    apply(exported.out)

    assert (variables_of("prod"), "written out: 2." in exported.err) == (variables, True)


def test_every_field_that_the_api_never_shows_is_a_secret():
    for section in (each for each in sections() if not each.is_single):
        unshown = {key for key, field in section.viewset.serializer_class().fields.items() if field.write_only}
        assert unshown <= section.secrets.keys() <= section.fields.keys()


FAULTS = [
    ("tenants:\n  - name: a\n   description: b", 5, "not valid YAML"),
    ("tenants:\n\t- name: a", 4, "plain spaces"),
    ("tenant: []", 3, 'did you mean "tenants"'),
    ("tenants:", 3, "must be a list"),
    ("policies: []", 3, "also on line 1"),
    ("tenants:\n  - name: a\n    max_vcpu: 1", 5, 'did you mean "max_vcpus"'),
    ("tenants:\n  - name: a\n    name: b", 5, "also on line 4"),
    ("tenants:\n  - name: a\n  - name: a", 5, "tenants/a is also on line 4"),
    ("tenants:\n  - name: a\n  - name: A", 5, "differ only in case"),
    ("tenants:\n  - description: a", 4, "needs its name"),
    ("tenants:\n  - name: [a]", 4, "Not a valid string"),
    ("tenants:\n  - name: a\n    max_vcpus:", 5, "has no value"),
    ("tenants:\n  - name: a\n    max_vcpus: 1.10", 5, "tenants/a: max_vcpus: A valid integer"),
    ("tenants:\n  - name: a\n    description: $TRIMTAB_APPLY_A", 5, "only a secret"),
    ("alert_routes:\n  - name: a\n    recipients:\n      - a@example.org\n      - b", 7, "valid email"),
    ("alert_routes:\n  - name: a", 4, "needs recipients"),
    ("alert_routes:\n  - name: a\n    webhook_url: https://hooks.invalid/hidden", 5, "is a secret"),
    ("alert_routes:\n  - name: a\n    routing_key: {env: hidden}", 5, "is a secret"),
    ("alert_routes:\n  - name: a\n    webhook_url: $TRIMTAB_TOKEN", 5, "is a secret"),
    ("alert_routes:\n  - name: a\n    webhook_url: $TRIMTAB_APPLY_UNSET", 5, "TRIMTAB_APPLY_UNSET is not set"),
    ("alert_routes:\n  - name: a\n    webhook_url: $TRIMTAB_APPLY_EMPTY", 5, "TRIMTAB_APPLY_EMPTY is not set"),
    ("alert_routes:\n  - name: a\n    webhook_url: $TRIMTAB_APPLY_BAD", 5, "http or https URL"),
    ("consul_clusters:\n  - {name: a, token:hidden}", 4, "unknown key"),
    ("consul_clusters:\n  - name: a\n    url: http://a:hidden@consul.invalid", 5, "url: "),
    ("rules:\n  - position: 1\n    name: a\n    environment: nowhere", 6, "none of this name"),
    ("environments:\n  - name: a\n    variables:\n      debug: no", 6, "or write true or false"),
    ("environments:\n  - name: a\n    variables:\n      version: 1.10", 6, "put the value in quotes"),
    ("environments:\n  - name: a\n    variables: [a]", 5, "must be a mapping"),
    ("environments:\n  - name: a\n    variables: {a: $TRIMTAB_APPLY_BAD}", 5, "a variable is no secret"),
    ("puppet_classes:\n  - host: a\n    parameters: {a: $TRIMTAB_APPLY_a}", 5, "a reference stands alone"),
    ("rules:\n  - {name: a, environment: default}", 4, "position is missing"),
    ("rules:\n  - {name: a, environment: default, position: [1]}", 4, "valid integer"),
    ("rules:\n  - {position: 1, environment: default}", 4, "needs its name or labels or facts"),
    ("rules:\n  - position: 1\n    environment: default\n    labels: tier=front", 6, "Expected a dictionary"),
    ("environments:\n  - name: a\n    run_seconds: 1", 5, "greater than or equal to 5"),
    ("puppet_classes:\n  - host: a\n    parameters: {mode: 0644}", 5, "read in two ways"),
    ("puppet_classes:\n  - host: a\n    classes: [$TRIMTAB_APPLY_BAD]", 5, "must be a mapping"),
    ("scheduler:\n  strategy: pack\n  cpu_ratio: 0", 5, "cpu_ratio"),
    ("---\ntenants: []", 3, "second YAML document"),
]


def test_a_bad_file_gives_its_name_and_line_and_changes_nothing(apply):
    variables = {"TRIMTAB_APPLY_EMPTY": "", "TRIMTAB_APPLY_BAD": "hidden"}
    for text, line, cause in FAULTS:
        said = apply(f"policies:\n  - name: good\n{text}\n", status=1, **variables)
        assert re.fullmatch(rf"trimtab: s\.yaml:{line}: .*{re.escape(cause)}.*\n", said), (text, said)


def test_all_faults_are_told_at_once_also_as_json(apply):
    told = json.loads(apply("tenants:\n- name: a b\n- name: c\n- name: d e", "--json", "--plan", status=1))

    assert (told["result"], [each[:9] for each in told["problems"]]) == ("fault", ["s.yaml:2:", "s.yaml:4:"])


def test_a_field_says_what_no_and_a_number_mean(apply):
    apply(
        "environments: [{name: no, description: 1.10, noop: yes}]\n"
        "rules: [{position: 1, environment: no, labels: {a: 010}}]"
    )

    rule = Rule.objects.get()
    assert (rule.environment.name, rule.environment.description, rule.labels) == ("no", "1.10", {"a": "010"})
    assert rule.environment.setup.noop is True


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_clean_one(apply, filled, encoding):
    assert apply(EVERYTHING.replace("\n", "\r\n").encode(encoding), "--prune", **SECRETS) == "Nothing to change.\n"


def test_what_is_past_a_limit_is_refused(apply):
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))

    assert "limit of 1 MiB" in apply("#" * 2**20 + "\n", status=1)
    assert "limit of 5,000 objects" in apply("tenants:\n" + "- a\n" * 5001, status=1)
    assert "with its aliases written out, the file" in apply(f"a0: &a0 a\n{aliases}", status=1)


def test_changes_take_long_only_on_a_server_with_no_agent_to_keep_waiting(apply, monkeypatch):
    monkeypatch.setattr(applying, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    text = "tenants:\n" + "".join(f"- name: t{number}\n" for number in range(5))
    with undone():
        assert apply(text).endswith("5 added.\n")

    Host.objects.create(name="web-1", environment=Environment.default())
    assert "s.yaml:4: other writes can wait for only 2.5 s, in which 2 changes fit" in apply(text, status=1)


def test_what_does_not_change_is_not_read_under_the_write_lock(trimtab, filled, monkeypatch):
    locked, values_of = set(), Section.values_of

    def noting(section, row):
        if changes._write.get(None):
            locked.add(section.key)
        return values_of(section, row)

    monkeypatch.setattr(Section, "values_of", noting)
    Path("s.yaml").write_text(trimtab("export").out.replace("max_vcpus: 8", "max_vcpus: 9"))

    assert trimtab("apply", "s.yaml", "--prune").out.endswith("1 changed.\n")
    assert locked == {"tenants", "rules", "environments"}  # for the order of a tie, and the names that routes give


def test_what_is_written_while_the_file_is_compared_is_not_lost_or_doubled(apply, api, filled, monkeypatch):
    def meanwhile(write):
        @contextlib.contextmanager
        def then_write():
            yield
            write()

        monkeypatch.setattr(applying, "snapshot", then_write)

    rule = {"position": 5, "environment": "prod", "name": "db-*"}
    meanwhile(lambda: api.post("/api/v1/rules/", rule))
    apply(json.dumps({"rules": [rule]}))
    assert Rule.objects.filter(name="db-*").count() == 1

    meanwhile(lambda: Cluster.objects.update(problem="found by a poll"))
    apply("consul_clusters: [{name: dc1, tls_server_name: a, token: $TRIMTAB_APPLY_T}]", TRIMTAB_APPLY_T="hidden")
    assert Cluster.objects.values_list("problem", "tls_server_name").get() == ("found by a poll", "a")


def test_a_stored_secret_never_follows_a_new_address(apply, filled):
    again = "TRIMTAB_APPLY_OPENSTACK_CLOUDS_EAST_APPLICATION_CREDENTIAL_SECRET"
    pager = {"TRIMTAB_APPLY_ALERT_ROUTES_PAGER_WEBHOOK_URL": "https://elsewhere.invalid/"}
    moved = EVERYTHING.replace("consul.invalid", "elsewhere.invalid").replace("keystone.invalid", "elsewhere.invalid")

    refused = apply(moved, status=1, **pager)

    assert re.findall(r":(\d+): \S+ (\w+)", refused) == [
        ("19", "routing_key"),
        ("32", "token"),
        ("43", "application_credential_secret"),
    ]
    assert "Enter it again" in apply("consul_clusters: [{name: dc1, url: 'http://elsewhere.invalid'}]", status=1)
    with undone():
        done = apply(EVERYTHING.replace("keystone.invalid", "elsewhere.invalid"), **{again: SECRETS[again]})
        assert "Test boots in east stop" in done
        assert not BootCredential.objects.get().is_usable
    apply(moved, **SECRETS)
    assert (Cluster.objects.get().url, BootCredential.objects.get().is_usable) == (
        "http://elsewhere.invalid:8500",
        True,
    )


def test_a_secret_is_rotated_by_its_variable_and_removed_only_on_request(apply, filled):
    rotated = apply(EVERYTHING, TRIMTAB_APPLY_CONSUL_CLUSTERS_DC1_TOKEN="hidden-2\r\n")
    assert rotated.startswith("~ consul_clusters/dc1\n    token: replaced\n")

    bare = "consul_clusters: [{name: dc1, url: 'http://consul.invalid:8500'}]"
    assert "only --prune would remove: token." in apply(bare)
    assert Cluster.objects.get().sealed_token == "hidden-2"
    assert "token: removed" in apply(bare, "--prune")
    assert Cluster.objects.get().sealed_token == ""


def test_a_signing_secret_that_the_server_makes_is_not_printed_and_stays(apply):
    text = "alert_routes: [{name: a, environments: [prd], webhook_url: $TRIMTAB_APPLY_URL}]"

    done = apply(text, TRIMTAB_APPLY_URL="https://hooks.invalid/hidden")

    assert ("gets a webhook_secret that nobody is shown" in done, "whsec_" in done) == (True, False)
    assert 's.yaml:1: alert_routes/a names "prd", which is not among the environments' in done
    assert apply(text, "--prune").endswith("Nothing to change.\n")


def test_a_password_in_a_list_does_not_pass_to_another_item(apply):
    text = "puppet_classes: [{host: a, parameters: {dbs: [{host: one, password: $TRIMTAB_APPLY_PW}]}}]"
    apply(text, TRIMTAB_APPLY_PW="hidden")

    assert apply(text).endswith("Nothing to change.\n")
    assert "TRIMTAB_APPLY_PW is not set" in apply(text.replace("one", "two"), status=1)


def test_only_prune_removes_and_only_within_the_files_sections(apply, filled):
    Token.objects.get(role="admin").policies.add(Policy.objects.get(name="web"))
    Route.objects.create(name="default", recipients=["a@example.org"], from_settings=True)
    text = "policies: []\nalert_routes: []\nenvironments: [{name: prod, variables: {port: 80}}]"

    kept = apply(text)
    assert "policies keeps what only --prune would delete: web." in kept
    assert (variables_of("prod"), Route.objects.count()) == ({"port": 80, "version": "1.10", "proxy": None}, 4)

    pruned = apply(text, "--prune")
    assert '    on_drift: "correct" -> "report"\n    variables: removes proxy, version\n' in pruned
    assert "- policies/web\n" in pruned
    assert "Tokens that carry it (1)" in pruned
    assert variables_of("prod") == {"port": 80}
    left = [[str(row) for row in model.objects.all()] for model in (Policy, Route, Environment, Tenant, Cluster)]
    built_in = ["builtin/global-read-only", "global-management"]
    assert left == [built_in, ["default"], ["default", "prod"], ["acme"], ["dc1"]]


def test_what_the_file_or_the_fleet_still_needs_is_not_pruned(apply, filled):
    assert "s.yaml:1: environments/prod is not in the file, and cannot" in apply(
        "environments: []", "--prune", status=1
    )

    text = "environments: []\nrules: []\npuppet_classes: [{environment: prod, classes: [ntp]}]"
    assert "s.yaml:3: puppet_classes/environment prod belongs to" in apply(text, "--prune", status=1)


def test_an_empty_or_cut_file_removes_nothing(trimtab, apply, filled):
    for empty in "", "# nothing\n", "---\n", "{}":
        assert "s.yaml:" in apply(empty, "--prune", status=1)

    exported, every = trimtab("export").out.rstrip().encode(), sections()
    assert "may be cut off" in apply(exported.partition(b"tenants:")[0], "--prune", status=1)
    for length in [*range(0, len(exported), 7), *range(len(exported) - 12, len(exported))]:
        with pytest.raises(BadRevision):
            reading.read(exported[:length], every, Problems())


def test_prune_does_only_what_was_agreed_to(apply, trimtab, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    class Slow(Terminal):
        def readline(self):
            Tenant.objects.create(name="meanwhile")
            return "y\n"

    Tenant.objects.create(name="old")
    monkeypatch.setattr(sys, "stdin", Terminal("\n"))
    assert "Nothing was done" in apply("tenants: []", "--prune", status=1)

    monkeypatch.setattr(sys, "stdin", Slow())
    assert "no longer what you were shown" in trimtab("apply", "s.yaml", "--prune").err
    assert Tenant.objects.count() == 2

    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    assert json.loads(apply("tenants: []", "--prune", "--json"))["summary"] == "2 deleted."


def test_hosts_follow_only_the_final_rules(apply):
    Host.objects.create(name="web-1", environment=Environment.default(), labels={"tier": "front", "zone": "a"})
    front, zone = "environment: prod, labels: {tier: front}", "environment: other, labels: {zone: a}"
    text = "environments: [{{name: prod}}, {{name: other}}]\nrules: [{{position: 1, {}}}, {{position: 2, {}}}]".format

    assert "Hosts that move (1): web-1 from default to prod." in apply(text(front, zone))
    later = text("environment: other, name: db-1", front).replace("position: 2", "position: 3")
    assert "move" not in apply(later, "--prune")  # half-way, the zone's rule would take it

    assert (Host.objects.get().environment.name, Rule.objects.count()) == ("prod", 2)
    assert AuditEntry.objects.filter(action="host.classify").count() == 1


def rules(*each):
    return json.dumps({"rules": [{"environment": "default", "position": at, "name": name} for at, name in each]})


def test_a_rule_is_known_by_what_it_selects(apply):
    apply(rules((10, "web-*")))

    assert "rules keeps what only --prune would delete: web-*." in apply(rules((10, "db-*")))
    assert apply(rules((10, "db-*"), (30, "web-*"))) == "~ rules/web-*\n    position: 10 -> 30\n1 changed.\n"
    assert list(Rule.objects.values_list("position", "name")) == [(10, "db-*"), (30, "web-*")]

    twice = rules((20, "a"), (10, "a"))
    apply(twice, "--prune")
    assert apply(twice, "--prune") == "Nothing to change.\n"


def test_rules_that_share_a_position_are_never_left_in_another_order_than_the_files(apply):
    apply(rules((10, "a"), (10, "b")))

    assert "rules/b would come after the older one" in apply(rules((10, "b"), (10, "a")), status=1)


def test_new_variables_roll_out_once_and_never_for_a_plan(apply, site):
    site.push("first")
    text = "environments: [{name: prod, variables: {port: 80}}]"

    assert "The new variables roll out in prod." in apply(text, "--plan", status=2)
    assert Rollout.objects.count() == 1
    apply(text)
    apply(text)
    assert [each.variables for each in Rollout.objects.all()] == [{"port": 80}, {}]
