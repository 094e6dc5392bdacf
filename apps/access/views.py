from collections.abc import Sequence
from typing import Any

from django.contrib import messages
from django.db.models import Count, Model, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.access import actions, ownership
from apps.access.filters import AclRoleFilters, PolicyFilters, TenantFilters, TokenFilters, UserFilters
from apps.access.forms import AclRoleForm, PolicyForm, TenantForm, TokenForm, UserForm
from apps.access.login import throttle
from apps.access.models import DEFAULT_TENANT, AclRole, Policy, Tenant, Token, User
from apps.core.actor import Role
from apps.core.extensions import app_hooks
from apps.core.pages.cells import Badge, Button, Code, Link, Phrase, Prose
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink

TAKE_OVER = BulkAction(
    "Take over", ownership.hand_over, Role.ADMIN, "Take these over? Whoever knows their secrets can go on using them."
)


def _quota_column(title: str, field: str) -> Column:
    return Column(title, lambda tenant: tenant.use[tenant.pk, field], field)


class TenantList(ListPage):
    title = "Tenants"
    section = "tenants"
    role = Role.TENANT
    intro = "A tenant owns instances and private images, and uses this much of its quotas."
    filters = TenantFilters
    columns = [
        Column("Tenant", lambda tenant: tenant.name, "name"),
        Column("Description", lambda tenant: Prose(tenant.description), "description"),
        _quota_column("Instances", "max_instances"),
        _quota_column("vCPUs", "max_vcpus"),
        _quota_column("Memory (MiB)", "max_memory_mb"),
        _quota_column("Disk (GiB)", "max_disk_gb"),
        _quota_column("Images (GiB)", "max_image_gb"),
        Column("Networks", lambda tenant: [*tenant.networks, *(f"bridge {name}" for name in tenant.bridges)]),
    ]
    new = NewLink("New tenant", "tenant-new", Role.ADMIN)
    empty = f"There is no tenant yet. The first instance that is launched without one makes “{DEFAULT_TENANT}”."

    def rows(self) -> QuerySet:
        return Tenant.objects.visible_to(self.actor)

    def prepare(self, rows: Sequence[Any]) -> None:
        use = {key: cell for hooks in app_hooks() for key, cell in hooks.tenant_use(rows).items()}
        for tenant in rows:
            tenant.use = use

    def buttons(self, row: Tenant) -> list[Button]:
        edit = Button("Edit", reverse("tenant-edit", args=[row.pk]), Role.ADMIN, method="get")
        url = reverse("api:tenant-detail", args=[row.name])
        delete = Button(
            "Delete", url, Role.ADMIN, f"Delete {row}, and the record of its past instances?", "delete"
        ).about(row.pk)
        return [edit] if row.name == DEFAULT_TENANT else [edit, delete]


class TenantEdit(EditPage):
    noun = "tenant"
    section = "tenants"
    intro = "The figures are the most that it may have at one time."
    queryset = Tenant.objects.all()
    form_class = TenantForm
    save_action = actions.save_tenant


class UserList(ListPage):
    title = "Users"
    section = "users"
    role = Role.ADMIN
    intro = "People who log in to this console."
    queryset = User.objects.select_related("tenant")
    filters = UserFilters
    columns = [
        Column("User", lambda user: Link(user.username, reverse("user-edit", args=[user.pk])), "username"),
        Column("Email", lambda user: user.email, "email"),
        Column("Role", lambda user: user.role, "role"),
        Column("Tenant", lambda user: user.tenant, "tenant__name"),
        Column("Source", lambda user: user.source, "source"),
        Column("State", lambda user: Badge("active" if user.is_active else "locked"), "is_active"),
        Column("Last login", lambda user: user.last_login or "never", "last_login"),
        Column("Failed logins", lambda user: user.failed_logins),
    ]
    bulk_actions = [BulkAction("Delete", actions.delete_user, Role.ADMIN, "Delete these users?")]
    new = NewLink("New user", "user-new", Role.ADMIN)

    def prepare(self, rows: Sequence[Any]) -> None:
        failures = throttle.failures(user.username for user in rows)
        for user in rows:
            user.failed_logins = failures[user.username]

    def buttons(self, row: Any) -> list[Button]:
        unblock = Button("Unblock", reverse("api:user-unblock", args=[row.username]), Role.ADMIN)
        return [unblock] if row.failed_logins else []


class UserEdit(EditPage):
    noun = "user"
    section = "users"
    queryset = User.objects.all()
    form_class = UserForm
    save_action = actions.save_user
    action_arguments = ("password",)


class PolicyList(ListPage):
    title = "Policies"
    section = "policies"
    role = Role.ADMIN
    intro = "Rules that say which services, keys and sessions a token may read and write."
    queryset = Policy.objects.annotate(holders=Count("tokens")).prefetch_related("acl_roles").order_by("name")
    filters = PolicyFilters
    columns = [
        Column("Policy", lambda policy: Link(policy.name, reverse("policy-edit", args=[policy.pk])), "name"),
        Column("Description", lambda policy: Prose(policy.summary), "description"),
        Column("Tokens", lambda policy: policy.holders, "holders"),
        Column("ACL roles", lambda policy: [role.name for role in policy.acl_roles.all()]),
        Column("Parts that grant nothing", lambda policy: len(policy.idle)),
    ]
    new = NewLink("New policy", "policy-new", Role.ADMIN)

    def buttons(self, row: Policy) -> list[Button]:
        warning = f"Delete {row}? The tokens that carry it lose its rights."
        url = reverse("api:policy-detail", args=[row.name])
        return [] if row.is_built_in else [Button("Delete", url, Role.ADMIN, warning, "delete").about(row.pk)]


class PolicyEdit(EditPage):
    template_name = "access/policy_form.html"
    noun = "policy"
    section = "policies"
    queryset = Policy.objects.all()
    form_class = PolicyForm
    save_action = actions.save_policy

    def saved(self, row: Model) -> HttpResponse:
        """Stays on the page that marks what grants nothing, since that may be a slip."""
        if not isinstance(row, Policy) or not row.idle:
            return super().saved(row)
        messages.success(self.request, f"Saved the policy {row}.")
        return redirect("policy-edit", row.pk)


def _consul_rights(row: Token | AclRole) -> list[str]:
    return [
        *(policy.name for policy in row.policies.all()),
        *row.templated_policies,
        *(f"registers {name}" for name in row.service_identities),
        *(f"writes the host {name}" for name in row.node_identities),
    ]


class AclRoleList(ListPage):
    title = "ACL roles"
    section = "acl-roles"
    role = Role.ADMIN
    intro = "Consul's roles: policies and identities that many tokens share. They give no right in this console."
    queryset = AclRole.objects.annotate(holders=Count("tokens")).prefetch_related("policies").order_by("name")
    filters = AclRoleFilters
    columns = [
        Column("ACL role", lambda role: Link(role.name, reverse("acl-role-edit", args=[role.pk])), "name"),
        Column("Description", lambda role: Prose(role.summary), "description"),
        Column("Policies and rights", _consul_rights),
        Column("Tokens", lambda role: role.holders, "holders"),
    ]
    new = NewLink("New ACL role", "acl-role-new", Role.ADMIN)
    empty = "There is no ACL role yet."
    empty_hint = "Press New ACL role, or use Consul's own command:"
    empty_command = "consul acl role create -name shop -service-identity shop"

    def buttons(self, row: AclRole) -> list[Button]:
        warning = f"Delete {row}? The tokens that carry it lose its rights."
        return [
            Button("Delete", reverse("api:acl-role-detail", args=[row.name]), Role.ADMIN, warning, "delete").about(
                row.pk
            )
        ]


class AclRoleEdit(EditPage):
    noun = "ACL role"
    section = "acl-roles"
    queryset = AclRole.objects.all()
    form_class = AclRoleForm
    save_action = actions.save_acl_role
    action_arguments = ("policies",)


def _rights(token: Token) -> list[str]:
    """In one column, since several would push the row's button off the screen."""
    return [
        *(f"ACL role {role}" for role in token.acl_roles.all()),
        *_consul_rights(token),
        *(f"deploys to {name}" for name in token.deploys),
        *(f"plans for {name}" for name in token.plans),
        *([f"weighs {token.weighs}"] if token.weighs else []),
    ]


def _maker(token: Token) -> Phrase:
    owned = f", owned by {token.owner}" if token.owner_name not in (None, token.created_by) else ""
    return Phrase(token.created_by + owned + (f". Lost rights: {token.lapse}" if token.lapse else ""))


class TokenList(ListPage):
    title = "Tokens"
    section = "tokens"
    role = Role.ADMIN
    intro = "A token carries a role for the REST API, policies for Consul's API, or both."
    queryset = Token.objects.kept()
    filters = TokenFilters
    columns = [
        Column("Token", lambda t: Link(t.summary or t.short_id, reverse("token-edit", args=[t.pk])), "description"),
        Column("ID", lambda token: Code(token.short_id)),
        Column("Role", lambda token: token.get_puppet_display() or token.role, "role"),
        Column("Tenant", lambda token: token.tenant, "tenant__name"),
        Column("Policies and rights", _rights),
        Column("Made by", _maker, "created_by"),
        Column("State", lambda token: Badge(token.state)),
        Column("Expires", lambda token: token.expires_at or "never", "expires_at"),
        Column("Last used", lambda token: token.last_used_at or "never", "last_used_at"),
    ]
    bulk_actions = [TAKE_OVER]
    new = NewLink("New token", "token-new", Role.ADMIN)

    def buttons(self, row: Token) -> list[Button]:
        review = Button("Delete…", reverse("token-delete", args=[row.pk]), Role.ADMIN, method="get")
        return [] if row.is_anonymous else [review]


class TokenEdit(EditPage):
    noun = "token"
    section = "tokens"
    queryset = Token.objects.kept()
    form_class = TokenForm
    save_action = actions.save_token
    action_arguments = ("policies", "acl_roles")

    def saved(self, row: Model) -> HttpResponse:
        if not isinstance(row, Token) or not row.secret:
            return super().saved(row)
        return render(self.request, "access/new_token.html", {"view": self, "token": row})
