"""Tests here take a fleet, or every route, through the server in one process. They have the unit tests' fixtures."""

from tests.unit.server.conftest import *  # noqa: F403
