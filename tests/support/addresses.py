"""An address for every console page and API list in the URL table, filled in from the newest `large_fleet.Fleet`."""

from dataclasses import dataclass

from django.urls import URLResolver, get_resolver, reverse
from rest_framework.mixins import ListModelMixin

from apps.access.models import AclRole, Policy, Tenant, Token, User
from apps.agents.models import Host
from apps.alerts.models import Delivery, Route
from apps.consul.models import Cluster
from apps.core.pages.base import Page
from apps.environments.models import Rule
from apps.findings.models import Finding, Silence
from apps.kv.folders import id_of
from apps.openstack.models import Cloud
from apps.puppet.models import ClassSet, UnreadableReport
from apps.services.external.models import ExternalNode
from apps.services.models import Service


@dataclass(frozen=True)
class Address:
    name: str
    path: str
    view: type


def addresses():
    """A route that takes an argument and is missing from `_subjects` fails here, so none can be left out."""
    subjects = _subjects()
    for name, route, view in _pages_and_lists():
        subject = [subjects[_noun(name, subjects)]] if route.pattern.regex.groups else []
        yield Address(name, reverse(name, args=subject), view)


def plain_paths():
    """Of those that take no argument."""
    return [reverse(name) for name, route, _ in _pages_and_lists() if not route.pattern.regex.groups]


def _pages_and_lists():
    for name, route in _routes(get_resolver().url_patterns):
        view = _view(route)
        action = getattr(route.callback, "actions", {}).get("get")
        is_list = issubclass(view, ListModelMixin) and action not in (None, "retrieve")
        if _is_page(view) or is_list:
            yield name, route, view


def page_views():
    """Each kind of console page, with its address if that needs no argument."""
    views = {}
    for name, route in _routes(get_resolver().url_patterns):
        if _is_page(view := _view(route)):
            views[view] = views.get(view) if route.pattern.regex.groups else reverse(name)
    return views


def _view(route):
    return getattr(route.callback, "view_class", None) or getattr(route.callback, "cls", object)


def _is_page(view):
    return issubclass(view, Page) and "get" in view.http_method_names


def _routes(patterns, prefix=""):
    for route in patterns:
        if isinstance(route, URLResolver):
            yield from _routes(route.url_patterns, f"{route.namespace}:" if route.namespace else prefix)
        elif route.name:
            yield prefix + route.name, route


def _noun(name, subjects):
    """`host`, for host, host-edit and api:host-list."""
    nouns = [noun for noun in subjects if f"{name.removeprefix('api:')}-".startswith(f"{noun}-")]
    assert nouns, f"Say in {__name__}._subjects which row the route {name} is to show."
    return max(nouns, key=len)


def _subjects():
    cluster = Cluster.objects.latest("pk")
    host = Host.objects.get(agents=cluster.nodes.earliest("pk").agent_id)
    service = Service.objects.filter(host=host).earliest("pk")
    newest = {"class-set": ClassSet, "delivery": Delivery, "route": Route, "rule": Rule, "silence": Silence}
    newest |= {"tenant": Tenant, "user": User, "puppet-unreadable": UnreadableReport}
    token = Token.objects.get(digest=service.token_digest)
    return {noun: model.objects.latest("pk").pk for noun, model in newest.items()} | {
        "acl-role": AclRole.objects.get(tokens=token).pk,
        "consul-cluster": cluster.name,
        "environment": host.environment.name,
        "external-node": ExternalNode.objects.latest("pk").name,
        "finding": Finding.objects.filter(host=host.name).earliest("pk").pk,
        "host": host.name,
        "hypervisor": host.name,
        "instance": host.hypervisor.instances.first().pk,
        "key": id_of("app/port"),
        "key-folder": id_of("app/"),
        "manual": "runbook.md",
        "openstack-boot-credential": Cloud.objects.latest("pk").boot_credential.pk,
        "openstack-cloud": Cloud.objects.latest("pk").name,
        "policy": Policy.objects.get(tokens=token).pk,
        "rollout": host.environment.rollouts.first().pk,
        "run": host.config.last_run_id,
        "service": service.pk,
        "token": token.pk,
    }
