from django.urls import reverse

from apps.core.actor import Role
from apps.core.pages.cells import Link
from apps.core.pages.editing import EditPage
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from apps.puppet.enc import actions
from apps.puppet.enc.filters import ClassSetFilters
from apps.puppet.enc.forms import ClassSetForm
from apps.puppet.models import ClassSet


class ClassSetList(ListPage):
    title = "Puppet classes"
    section = "class-sets"
    role = Role.ADMIN
    intro = "What the node classifier tells Puppet. A host gets its environment's classes, and its own."
    queryset = ClassSet.objects.select_related("environment")
    filters = ClassSetFilters
    columns = [
        Column("For", lambda row: Link(str(row), reverse("class-set-edit", args=[row.pk])), "host"),
        Column("Classes", lambda row: sorted(row.classes)),
        Column("Parameters", lambda row: sorted(row.parameters)),
    ]
    bulk_actions = [
        BulkAction("Delete", actions.delete_class_set, Role.ADMIN, "Delete these? Their nodes lose the classes.")
    ]
    new = NewLink("Give classes", "class-set-new", Role.ADMIN)
    empty = "No classes are given."
    empty_hint = "Give some, then set node_terminus = exec and this in the server's puppet.conf:"
    empty_command = "external_nodes = /usr/local/bin/trimtab-agent enc --env-file /etc/trimtab/enc.env"


class ClassSetEdit(EditPage):
    noun = "class set"
    section = "class-sets"
    intro = "Nodes get these at their next run. A host's own parameters override its environment's."
    queryset = ClassSet.objects.all()
    form_class = ClassSetForm
    save_action = actions.save_class_set
