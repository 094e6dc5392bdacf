"""The words for what is wrong in a watched Consul."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from apps.agents.models import Host
from apps.consul.models import Cluster, Push
from apps.core.pages.cells import page_button
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, comparison, facts
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.watch.consul.advice import advise
from trimtab_agent.watch.text import shell_word, shown

_SIDES = ("On the Consul agent", "In Consul's catalog")
_MOST_NAMED = 10
_UNKNOWN = "Until then, zombies there go unnoticed, and what was found before stays open."


@dataclass(frozen=True)
class Whereabouts:
    node: str
    host: Host | None
    cluster: Cluster | None = None  # None for a pushed view
    url: str = ""

    @property
    def place(self) -> Place:
        return self.host.place if self.host else Place()

    def subject(self, name: str) -> str:
        """With no host to tell nodes apart, the subject must."""
        return name if self.host else shown(f"{self.cluster}/{self.node}/{name}".removesuffix(f"/{self.node}"), 600)


def about_node(
    where: Whereabouts, troubles: Sequence[Trouble], pushed: Sequence[Trouble] = ()
) -> Iterator[Observation]:
    """`pushed` is what the host of a polled node says of it."""
    differing = {each.subject for each in (*troubles, *pushed) if each.kind in looks.DIFFERENCES}
    failing: dict[str, list[Trouble]] = {}
    for trouble in troubles:
        if trouble.kind in looks.DIFFERENCES:
            yield _difference(where, trouble)
        elif trouble.kind == looks.FAILED_MEMBER:
            yield _failed_member(where)
        elif trouble.kind == looks.FAILING:
            failing.setdefault(trouble.subject, []).append(trouble)
    # The catalog's word on the health of a service that is out of step means nothing.
    yield from (_failing(where, subject, checks) for subject, checks in failing.items() if subject not in differing)


def _difference(where: Whereabouts, trouble: Trouble) -> Observation:
    advice, kind = advise(trouble, where.node, where.url), Kind(trouble.kind)
    run = "" if where.url else f", on {where.node}"
    name = shown(trouble.in_full(trouble.service or trouble.check_id))
    on_agent, in_catalog = (
        {"Listed": "yes" if side else "no"} | {shown(k): shown(v, looks.LONGEST_VALUE) for k, v in side.items()}
        for side in (trouble.on_agent, trouble.in_catalog)
    )
    removal = advice.removal and f" \N{EM DASH} or, if it should not run there: {advice.removal}"
    return Observation(
        kind,
        where.place,
        where.subject(advice.subject),
        cause=advice.cause,
        remedy=f"{advice.remedy}{run}: {advice.command}{removal}",
        shared_cause=Cause(f"consul {kind} {name}", f'{kind.label}s in Consul: "{name}"'),
        evidence=comparison(_SIDES, on_agent, in_catalog),
        service=shown(trouble.service),
        commands=[advice.command, advice.removal],
    )


def _failed_member(where: Whereabouts) -> Observation:
    command = f"consul force-leave -prune -- {shell_word(where.node)}"
    return Observation(
        Kind.AGENT_SILENT,
        where.place,
        where.subject(where.node),
        cause=(
            f"The Consul cluster {where.cluster} lists {where.node} as a failed member, so its services are not "
            "served as passing. Likely its agent has stopped, or the host is down or cut off."
        ),
        remedy=f"Start its Consul agent. If it is gone for good: {command}",
        commands=[command],
        shared_cause=Cause(f"consul members {where.cluster}", f"Members of the Consul cluster {where.cluster} failed"),
    )


def _failing(where: Whereabouts, subject: str, checks: list[Trouble]) -> Observation:
    first, name = checks[0], shown(checks[0].in_full(checks[0].service or checks[0].check_id))
    more = f" and {len(checks) - 1} more are" if len(checks) > 1 else " is"
    output = shown(" ".join(first.note.split()), 200) or "the catalog has no output from it"
    return Observation(
        Kind.CHECK_FAILING,
        where.place,
        where.subject(shown(subject)),
        cause=f'In Consul, the check "{shown(first.check_id)}"{more} critical on {where.node}: {output}',
        remedy="Look at what the check probes. For planned work, use consul maint.",
        shared_cause=Cause(f"consul health of {name}", f'Checks of "{name}" fail in Consul'),
        evidence=facts({shown(each.check_id): shown(each.note, 600) or "no output" for each in checks[:_MOST_NAMED]}),
        service=shown(first.service),
    )


def about_coverage(cluster: Cluster, unseen: Sequence[tuple[str, str]], hosts: Sequence[str]) -> Observation | None:
    """One finding for a whole cluster. `unseen` has each node that is not fully observed, and why."""
    astray = [trouble for trouble in cluster.lasting if trouble.address]
    falls_short = cluster.falls_short
    evidence = {}
    if falls_short and cluster.problem:
        cause = f"The Consul cluster {cluster} cannot be read. {cluster.problem}"
        remedy = 'Check its servers, its address and its token; "Test connection" on its page tries them.'
    elif falls_short:
        cause = f"The Consul cluster {cluster} can be read only in part. {cluster.gap}"
        remedy = '"Test connection" on its page lists the rights that the token lacks.'
    elif unseen or astray:
        counts = [_counted(len(unseen), "node is", "nodes are") + " not fully observed"] if unseen else []
        counts += [_counted(len(astray), "address leads", "addresses lead") + " to none of its nodes"] if astray else []
        reason = Counter(why for _, why in unseen).most_common(1)[0][0] if unseen else astray[0].note
        label = "The commonest reason: " if len(unseen) + len(astray) > 1 else ""
        cause = f"In the Consul cluster {cluster}, {' and '.join(counts)}. {label}{reason}"
        remedy = (
            "Give the cluster addresses at which this server can reach the agents. Where an agent listens on "
            "loopback only, run trimtab-agent on its host with --watch-consul."
        )
        evidence = dict(unseen[:_MOST_NAMED]) | {each.address: each.note for each in astray[:_MOST_NAMED]}
    else:
        return None
    return Observation(
        Kind.SOURCE_UNOBSERVED,
        Place(spans=() if falls_short else hosts),
        cluster.name,
        cause,
        f"{remedy} {_UNKNOWN}",
        Cause(f"consul coverage {cluster.pk}"),
        [page_button("Show coverage", cluster.get_absolute_url())],
        facts(evidence),
    )


def blind_push(push: Push) -> Observation:
    host = push.sender.host
    command = "trimtab-agent check-consul"
    extent = "can be read only in part" if push.coverage == looks.PARTIAL else "cannot be checked"
    return Observation(
        Kind.SOURCE_UNOBSERVED,
        host.place,
        "Consul agent",
        cause=f"The Consul agent on {host} {extent}. {push.why}",
        remedy=(
            f"Let it read that agent. {_UNKNOWN} "
            f"To see what it lacks, run there, with the address and variables of its Trimtab agent: {command}"
        ),
        commands=[command],
        shared_cause=Cause("consul pushes", "Hosts cannot fully read their Consul agents"),
    )


def no_servers(datacenter: str, pushes: Sequence[Push]) -> Observation:
    hosts = sorted(push.sender.host.name for push in pushes)
    return Observation(
        Kind.SOURCE_UNOBSERVED,
        Place(spans=hosts),
        f"Consul servers of {datacenter}",
        cause=f"{_counted(len(hosts), 'host', 'hosts')} cannot read Consul's catalog in {datacenter}. {pushes[0].why}",
        remedy=f"Check that Consul's servers run, have a leader, and can be reached from those hosts. {_UNKNOWN}",
        shared_cause=Cause(f"consul servers {datacenter}"),
    )


def _counted(number: int, one: str, several: str) -> str:
    return f"{number} {one if number == 1 else several}"
