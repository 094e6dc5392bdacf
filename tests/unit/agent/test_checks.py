import asyncio

from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services.checks import CheckRunner
from trimtab_agent.services.registry import Application
from trimtab_agent.services.store import Store
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import Service


def test_only_a_service_that_asked_for_it_and_stays_critical_is_deregistered(tmp_path, monkeypatch):
    monkeypatch.setattr("trimtab_agent.services.checks.SOONEST_DEREGISTRATION", 0)

    async def survivors():
        store = Store(DataFolder(tmp_path))
        runner = CheckRunner(store, prober=None)
        with store.promised() as registry:
            for name, after in (("recovers", 0.01), ("never-asked", 0), ("stays-critical", 0.02)):
                check = CheckDefinition(name, name, "ttl", name, ttl=3600, deregister_after=after)
                registry.admit(Application(Registration(Service(name, name), (check,)), token=""))
        runner.renew("recovers", "warning", "")
        store.sync_due.clear()
        await asyncio.wait_for(store.sync_due.wait(), 45)
        return set(Store(DataFolder(tmp_path)).registry.services)

    assert asyncio.run(survivors()) == {"recovers", "never-asked"}
