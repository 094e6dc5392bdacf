import subprocess
import sys
from typing import get_args

import pytest

from trimtab_agent.config.engine.apply import load_providers
from trimtab_agent.shared import resources


def test_every_declared_type_can_be_sent():
    declared = {each for each in vars(resources).values() if isinstance(each, type) and hasattr(each, "read")}
    assert declared == set(get_args(resources.Resource))


@pytest.mark.parametrize("kind", get_args(resources.Resource))
def test_every_type_has_a_provider(kind):
    assert callable(load_providers([kind])[kind.provider].apply)


def test_the_wire_messages_load_no_manifest_parser():
    script = "import sys, trimtab_agent.shared.runs; print({'yaml', 'jinja2'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
