import ssl
from collections.abc import Collection, Iterable, Sequence

import msgspec
from django.conf import settings
from django.core.validators import MaxLengthValidator, MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Case, Exists, F, OuterRef, Q, Value, When
from django.urls import reverse

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Host
from apps.consul.ledger import Suspicion, advance, excuse, without_ended
from apps.core import clocks, sight
from apps.core.names import CaselessName
from apps.core.sealed_fields import SealedTextField
from apps.core.validators import validate_certificates, validate_name
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.watch.consul.client import Unreadable
from trimtab_agent.watch.consul.endpoint import Endpoint
from trimtab_agent.watch.text import shown

WATCHED_TOPIC = "consul-watched"  # a cluster was saved, or a host began to push
UNKNOWN_STATE = "unknown"  # of a member that was alive when its cluster could last be read


class Coverage(models.TextChoices):
    OBSERVED = looks.OBSERVED, "Observed"
    PARTIAL = looks.PARTIAL, "Observed in part"
    UNOBSERVED = looks.UNOBSERVED, "Not observed"
    EXTERNAL = "external", "External, with no agent"


class Watched(models.Model):
    """Something that is looked at again and again, with what the looks have found."""

    # Text, because PostgreSQL's JSON cannot hold every character that Consul's names can.
    suspicions = models.TextField(blank=True, editable=False)
    has_findings = models.BooleanField(default=False, editable=False)
    is_unseen = models.BooleanField(default=False, editable=False, help_text="Looks have fallen short for a while.")
    changed = models.FloatField(default=0, editable=False, help_text="The uptime at the look that last changed it.")

    class Meta:
        abstract = True

    @property
    def ledger(self) -> list[Suspicion]:
        return msgspec.json.decode(self.suspicions or "[]", type=list[Suspicion])

    @property
    def lasting(self) -> list[Trouble]:
        return [each.trouble for each in self.ledger if each.has_lasted]

    def keep(self, ledger: Sequence[Suspicion], at: float, **values: object) -> None:
        """Stores what a look begun at this uptime found, unless nothing changed or a later look has been stored."""
        kinds = {each.trouble.kind for each in ledger if each.has_lasted}
        values |= {
            "suspicions": msgspec.json.encode(ledger).decode() if ledger else "",
            "has_findings": bool(kinds - {looks.UNSEEN}),
            "is_unseen": looks.UNSEEN in kinds,
        }
        changed = {name: value for name, value in values.items() if getattr(self, name) != value}
        if changed and at >= self.changed:
            for name, value in {**changed, "changed": at}.items():
                setattr(self, name, value)
            self.save(update_fields=[*changed, "changed"])


class Cluster(CaselessName, Watched):
    """One Consul datacenter that the worker polls."""

    name = models.CharField(max_length=253, unique=True, validators=[validate_name])
    url = models.CharField("URL", max_length=500, help_text="The HTTP API of one agent, best a server.")
    sealed_token = SealedTextField(blank=True, editable=False)
    token_is_lost = models.BooleanField(default=False, editable=False, help_text="It was stored under an earlier key.")
    agent_urls = models.JSONField("agent URLs", default=list, blank=True)
    agent_port = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(65535)],
        help_text="If set, every member is tried at its own address and this port, with the token.",
    )
    ca_certificate = models.TextField(
        "CA certificate",
        blank=True,
        validators=[MaxLengthValidator(65536), validate_certificates],
        help_text="In PEM form, for https addresses that the system's CAs do not vouch for.",
    )
    tls_server_name = models.CharField(
        "TLS server name",
        max_length=253,
        blank=True,
        validators=[validate_name],
        help_text="The name to expect in every agent's certificate, if not its address.",
    )

    edition = models.PositiveIntegerField(default=0, editable=False, help_text="Rises with each edit.")
    polled_at = models.DateTimeField(null=True, blank=True, editable=False)
    polled = models.FloatField(null=True, editable=False, help_text="The uptime then, which decides the next turn.")
    problem = models.TextField(blank=True, editable=False, help_text="Why the last poll read nothing.")
    gap = models.TextField(blank=True, editable=False, help_text="Why it read only a part.")

    class Meta:
        ordering = ["name"]
        verbose_name = "consul cluster"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("consul-cluster", args=[self.name])

    @property
    def addresses(self) -> list[str]:
        return list(dict.fromkeys([self.url, *self.agent_urls]))

    @property
    def unanswered(self) -> dict[str, str]:
        """The addresses that lead to none of its nodes, and why."""
        return {each.trouble.address: each.trouble.note for each in self.ledger if each.trouble.address}

    @property
    def falls_short(self) -> bool:
        """Whether its servers have been unreadable, or readable only in part, for long enough to say so."""
        return any(not trouble.address for trouble in self.lasting)

    def set_token(self, token: str) -> None:
        self.sealed_token, self.token_is_lost = token, False

    def endpoint(self) -> Endpoint:
        if self.token_is_lost:
            raise Unreadable("The token was stored under another secret key. Enter it again.")
        uses_tls = any(url.startswith("https") for url in self.addresses)
        tls = ssl.create_default_context(cadata=self.ca_certificate or None) if uses_tls else None
        if tls:
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 turns it on, and Consul's own CA fails it
        return Endpoint(self.url, self.sealed_token, tls, self.tls_server_name)


class WatchedNode(Watched):
    """One Consul node, as polling or one host's pushes see it."""

    name = models.TextField()
    node_id = models.TextField(blank=True)
    coverage = models.CharField(max_length=16, choices=Coverage, default=Coverage.UNOBSERVED)
    why = models.TextField(blank=True, help_text="Why the last look saw less than everything.")
    endings = models.JSONField(default=dict, editable=False, help_text="Of the last checks to stop failing: excuses.")

    class Meta:
        abstract = True

    @property
    def failing(self) -> list[Trouble]:
        return [each.trouble for each in self.ledger if each.trouble.kind == looks.FAILING]

    def endings_with(self, ledger: Sequence[Suspicion], check_ids: looks.CheckIds) -> dict[str, object]:
        """What to `keep` along with this ledger, so that a check which only went away is not told as cured."""
        still = {each.trouble.key for each in ledger}
        ended = [(shown(each.subject), excuse(each, check_ids)) for each in self.failing if each.key not in still]
        return {"endings": dict(sorted(ended))} if ended else {}  # of a service's checks, one with an excuse stands

    def store_look(
        self, look: Look, kinds: Collection[looks.Kind], at: float, others: Iterable["WatchedNode"], **values: object
    ) -> None:
        """The look adds suspicions only of these `kinds`. It also ends those of `others`, which watch the same node.

        Without that, a finding would outlive its cure for as long as the one that first saw it is blind.
        """
        why = "" if look.coverage == looks.OBSERVED else shown(look.why or "No reason was given.", looks.LONGEST_ID)
        seen = [trouble for trouble in look.troubles if trouble.kind in kinds]
        seen += [Trouble(looks.UNSEEN)] if why else []
        suspicions = advance(
            without_ended(self.ledger, look),
            seen,
            lambda trouble: trouble.kind == looks.UNSEEN,
            at,
            settings.HEARTBEAT_SECONDS,
        )
        self.keep(
            suspicions, at, coverage=look.coverage, why=why, **self.endings_with(suspicions, look.check_ids), **values
        )
        for other in others:
            kept = without_ended(other.ledger, look, is_anothers=True)
            other.keep(kept, at, **other.endings_with(kept, look.check_ids))


class PushQuerySet(models.QuerySet["Push"]):
    def current(self) -> "PushQuerySet":
        """Those whose sender is heard from."""
        return self.filter(sender__revoked_at=None, sender__liveness=Liveness.ALIVE)


class Push(WatchedNode):
    """What a Trimtab agent with --watch-consul says of the Consul agent on its own host."""

    sender = models.OneToOneField(Agent, models.CASCADE, related_name="+")
    session = models.CharField(max_length=64, editable=False)
    datacenter = models.TextField(blank=True)
    no_catalog = models.BooleanField(default=False)
    awaited_since = models.FloatField(default=clocks.listened, editable=False, help_text="On the listening clock.")

    objects = PushQuerySet.as_manager()

    class Meta:
        ordering = ["name", "id"]
        verbose_name_plural = "pushes"

    def __str__(self) -> str:
        return self.name


def _own_pushes(coverage: Coverage) -> Exists:
    pushes = Push.objects.current().filter(sender__host=OuterRef("agent__host"), node_id=OuterRef("node_id"))
    return Exists(pushes.filter(coverage=coverage))


class NodeQuerySet(models.QuerySet["Node"]):
    def with_pushes(self) -> models.QuerySet:
        return self.annotate(is_pushed=_own_pushes(Coverage.OBSERVED))

    def with_coverage(self) -> models.QuerySet:
        """`seen` is the better of what polling and the host's own pushes see. While blind, no look is current."""
        external = When(state=Node.State.EXTERNAL, then=Value(Coverage.EXTERNAL))
        cases = [
            When(is_pushed=True, then=Value(Coverage.OBSERVED)),
            external,
            When(Q(cluster__problem="") & ~Q(coverage=Coverage.UNOBSERVED), then=F("coverage")),
            When(_own_pushes(Coverage.PARTIAL), then=Value(Coverage.PARTIAL)),
        ]
        is_blind = bool(sight.why_blind())
        seen = Case(
            *([external] if is_blind else cases), default=Value(Coverage.UNOBSERVED), output_field=models.CharField()
        )
        is_outdated = Q(state=Node.State.ALIVE) & (Q() if is_blind else ~Q(cluster__problem=""))
        member = Case(When(is_outdated, then=Value(UNKNOWN_STATE)), default=F("state"), output_field=models.CharField())
        return self.with_pushes().annotate(seen=seen, member=member, is_blind=Value(is_blind))


class Node(WatchedNode):
    """A member of a watched cluster, or an external node in its catalog."""

    class State(models.TextChoices):
        ALIVE = "alive"
        FAILED = "failed"
        EXTERNAL = "external"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    agent = models.OneToOneField(
        Agent,
        models.SET_NULL,
        null=True,
        related_name="+",
        help_text="None if it is external, no host can have its name, or another node has that host.",
    )
    state = models.CharField(max_length=16, choices=State)
    address = models.TextField(blank=True)
    url = models.TextField(blank=True, help_text="Where it last answered, or is being tried.")

    objects = NodeQuerySet.as_manager()

    class Meta:
        ordering = ["name", "id"]
        constraints = [models.UniqueConstraint("cluster", "name", name="one_consul_node_a_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def host(self) -> Host | None:
        return self.agent.host if self.agent and not self.agent.revoked_at else None
