from django.core.exceptions import ValidationError

from apps.consul.membership import forget
from apps.consul.models import WATCHED_TOPIC, Cluster
from apps.consul.reporting import report_findings
from apps.consul.trial import Trial, try_out
from apps.consul.validators import plain_url, plain_urls
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import touch, writing
from apps.core.validators import blaming
from apps.findings.observations import Deliberate
from trimtab_agent.watch.consul.client import Unreadable
from trimtab_agent.watch.consul.endpoint import BadSetting, checked_token


@writing()
def save_cluster(cluster: Cluster, *, actor: Actor, token: str | None = None) -> None:
    """With None, the stored token stays."""
    actor.require(Role.ADMIN)
    _prepare(cluster, token)
    cluster.edition, cluster.polled_at, cluster.polled = cluster.edition + 1, None, None
    audit.save(cluster, actor)
    touch(WATCHED_TOPIC)


@writing()
def delete_cluster(cluster: Cluster, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    report_findings()  # so that nothing else resolves under the words below
    for node in cluster.nodes.select_related("agent__host"):
        forget(node, f"{actor.name} removed its Consul cluster")
    audit.delete(cluster, actor)
    report_findings(
        ended=Deliberate(f"{actor.name} removed the Consul cluster {cluster}. Whether this was cured is not known.")
    )


def try_connection(cluster: Cluster, *, actor: Actor, token: str | None = None) -> Trial:
    """The cluster need not be saved, and is not. This uses the network, so it must not run within a write."""
    actor.require(Role.ADMIN)
    _prepare(cluster, token)
    cluster.clean_fields(exclude=["name"])
    audit.record(actor, "consul-cluster.test", cluster.name or cluster.url, url=cluster.url)
    try:
        return try_out(cluster.endpoint(), cluster.addresses)
    except Unreadable as error:
        return Trial(str(error))


def _prepare(cluster: Cluster, token: str | None) -> None:
    with blaming("url"):
        cluster.url = plain_url(cluster.url)
    with blaming("agent_urls"):
        cluster.agent_urls = plain_urls(cluster.agent_urls)
    if token is not None:
        try:
            cluster.set_token(checked_token(token))
        except BadSetting as error:
            raise ValidationError({"token": str(error)}) from None
    elif cluster.sealed_token and _reaches_further(cluster, Cluster.objects.get(pk=cluster.pk)):
        raise ValidationError({"token": "This change could send the stored token somewhere new. Enter it again."})


def _reaches_further(new: Cluster, old: Cluster) -> bool:
    """The URL counts by itself too, since whoever answers there names the members."""
    return (
        (new.url, new.tls_server_name) != (old.url, old.tls_server_name)
        or new.ca_certificate.split() != old.ca_certificate.split()
        or new.agent_port not in (None, old.agent_port)
        or not set(new.addresses) <= set(old.addresses)
    )
