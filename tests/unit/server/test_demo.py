from urllib.error import HTTPError

import pytest

from project.commands.demo.services import _register
from tests.support.network import Target


def test_the_demo_registers_again_only_while_its_agent_is_busy_or_away():
    with Target() as agent:

        def register(status):
            agent.status = status
            return _register(agent.address, {"name": "billing", "token": "secret"})

        assert [register(503), register(200)] == [False, True]
        with pytest.raises(HTTPError, match="403"):
            register(403)
    assert register(200) is False
