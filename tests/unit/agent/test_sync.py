import asyncio
from types import SimpleNamespace

import pytest

from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.services.store import Store
from trimtab_agent.services.sync import Syncer
from trimtab_agent.shared import wire
from trimtab_agent.shared.definitions import CheckDefinition


@pytest.mark.parametrize("server_agrees", [True, False])
def test_a_heartbeat_leaves_its_digest_out_only_while_changes_are_reaching_a_server_that_agrees(
    tmp_path, monkeypatch, server_agrees
):
    store = Store(DataFolder(tmp_path))
    registry = store.registry
    registry.add_check(CheckDefinition("disk", "disk", "ttl"), "")

    async def send(_, message, *__):
        return wire.SyncReply(wire.ServiceOrders(message.seq, 1), digest=registry.digest() if server_agrees else "no")

    syncer = Syncer(store, SimpleNamespace(identity=SimpleNamespace(run=1), send=send), ConfigFolder(None))

    async def sync_once():
        running = asyncio.create_task(syncer.run())
        await syncer.flush()
        running.cancel()

    asyncio.run(sync_once())
    assert syncer.digest() == registry.digest()

    registry.set_result("disk", "passing", "")
    assert syncer.digest() == ("" if server_agrees else registry.digest())

    monkeypatch.setattr("trimtab_agent.services.sync.TIMEOUT", 0)
    assert syncer.digest() == registry.digest()
