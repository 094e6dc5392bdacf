"""Sessions stand on the catalog: on their node, and on the checks that they name."""

from collections.abc import Collection
from itertools import chain

from django.conf import settings
from django.db.models import Max, Q
from django.db.models.functions import Lower

from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.core import clocks
from apps.core.jobs import SOON
from apps.kv.models import Session
from apps.services.external.models import ExternalCheck, ExternalNode
from apps.services.models import CatalogCheck, CatalogNode, CheckChange
from trimtab_agent.shared.services import LIVENESS_CHECK
from trimtab_agent.shared.sessions import NOTICE_SECONDS
from trimtab_agent.shared.text import quoted

Node = CatalogNode | ExternalNode
Check = CatalogCheck | ExternalCheck


class Listings:
    """What the catalog has for some sessions."""

    def __init__(self, sessions: Collection[Session]) -> None:
        names = {each.node_key for each in sessions}
        hosts = list(CatalogNode.objects.filter(name_key__in=names).order_by("create_index"))
        external = list(ExternalNode.objects.listed().filter(name_key__in=names))  # each stands for a host of its name
        self._nodes: dict[str, Node] = {node.name_key: node for node in chain[Node](hosts, external)}
        checks = chain[Check](
            CatalogCheck.objects.filter(node__in=hosts).defer("output", "notes"),
            ExternalCheck.objects.filter(node__in=external).defer("output", "notes", "definition"),
        )
        self._checks = {(isinstance(check, ExternalCheck), check.node_id, check.check_id): check for check in checks}

    def _check_of(self, node: Node, check_id: str) -> Check | None:
        return self._checks.get((isinstance(node, ExternalNode), node.pk, check_id))

    def name_of(self, session: Session) -> str:
        return self._nodes[session.node_key].name

    def objection_to(self, new: Session) -> str:
        """In Consul's words."""
        if (node := self._nodes.get(new.node_key)) is None:
            return "Missing node registration"
        for check_id in new.check_ids:
            if (check := self._check_of(node, check_id)) is None:
                return f"Missing check '{check_id}' registration"
            if check.status == "critical":
                return f"Check '{check_id}' is in critical state"
        return ""

    def why_over(self, session: Session) -> str:
        """What has gone or failed counts even if it is back by now."""
        node = self._nodes.get(session.node_key)
        if node is None or node.create_index > session.create_index:
            return "its node left the catalog"
        for check_id in session.check_ids:
            check = self._check_of(node, check_id)
            if check is None or check.create_index > session.create_index:
                return f"its check {quoted(check_id)} was removed"
            if check.status == "critical" or _has_failed_meanwhile(check, session):
                is_liveness = check_id == LIVENESS_CHECK and isinstance(node, CatalogNode)
                return "its agent fell silent or was revoked" if is_liveness else f"its check {quoted(check_id)} failed"
        return ""


def _has_failed_meanwhile(check: Check, session: Session) -> bool:
    if isinstance(check, ExternalCheck):  # which has no history
        return False
    if check.modify_index <= session.create_index or (check.status_began or 0) < session.began:
        return False
    since = CheckChange.objects.filter(pk__gt=session.last_check_change, host__name=session.node)
    return since.filter(check_id=check.check_id, status="critical").exists()


def last_check_change() -> int:
    return CheckChange.objects.aggregate(last=Max("pk"))["last"] or 0


def just_lost() -> set[str]:
    """The nodes whose agent is silent or revoked, and may not have told its callers yet. In lower case.

    Their sessions must last until it has, since a semaphore's place is free as soon as its session ends.
    """
    lately = clocks.listened() - NOTICE_SECONDS - SOON
    silent = Q(liveness=Liveness.SILENT, heard_in_step__gt=lately)
    revoked = Q(revoked_at__isnull=False, heard__gt=lately - settings.HEARTBEAT_SECONDS)  # it was served until then
    agents = Agent.objects.filter(silent | revoked, kind=Agent.Kind.TRIMTAB).order_by()
    return set(agents.values_list(Lower("host__name"), flat=True))
