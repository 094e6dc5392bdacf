from apps.core.rest.sections import Section, Values
from apps.puppet.enc.api import ClassSetViewSet
from apps.puppet.enc.syntax import as_mapping
from apps.puppet.models import ClassSet


class ClassSets(Section):
    key = "puppet_classes"
    viewset = ClassSetViewSet
    queryset = ClassSet.objects.select_related("environment")
    named_by = ("environment", "host")
    free_form = ("classes", "parameters")
    holds_passwords = True

    def exported(self, values: Values) -> Values:
        return {key: value for key, value in values.items() if value or key not in self.named_by}

    def normalised(self, values: Values) -> Values:
        return {key: as_mapping(value) if key == "classes" else value for key, value in values.items()}


SECTIONS = [ClassSets]
