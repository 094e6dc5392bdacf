"""How much the gateway takes from whom. Nothing that succeeds is counted by address, so a fleet may share one."""

from apps.agents.sections import Patience
from apps.core.limits import Places, Rate, share_of_files
from trimtab_agent.shared import wire


class Limits:
    def __init__(self) -> None:
        self.agent_requests = Rate("requests from this agent", per_second=500, burst=2000)
        self.agent_calls = Places("calls from this agent", each=32)
        self.polls = Places("parked polls", each=16, total=share_of_files(0.6, most=50_000))
        # Apart from the agents' polls, which they must not crowd out. A caller may watch as much as an agent may.
        self.blocking_reads = Places("blocking reads", wire.MAX_WATCHED_TOPICS, share_of_files(0.25, most=20_000))
        self.django_requests = Places("open requests", each=512)
        self.bad_credentials = Rate("requests with bad credentials from this address", per_second=20, burst=500)
        self.body_seconds = 30.0  # for a body of up to 512 KiB to arrive
        self.patience = Patience()
