from apps.agents.models import Agent
from apps.environments.models import Rollout
from tests.support.rows import make_agent
from trimtab_agent import __version__


def test_the_agents_that_are_older_than_the_server_are_behind(api, console):
    for name, version in (("old", "0.1.0"), ("same", __version__), ("newer", "0.100.0"), ("mute", "")):
        Agent.objects.filter(pk=make_agent(name).pk).update(version=version)

    def listed(choice):
        return {each["host"]: each["behind"] for each in api.get(f"/api/v1/agents/?behind={choice}").json()["results"]}

    assert listed("true") == {"old": True}
    assert listed("false") == {"same": False, "newer": False, "mute": False}
    assert console.get("/agents/").text.count('<span class="badge warn">behind</span>') == 1


def test_a_rollout_waits_for_an_agent_that_stopped_after_its_run_and_halts_if_it_stays_away(site):
    site.add(2)
    site.push("first")
    site.settle()
    rollout = site.push("second")
    (first,) = [host for host in site.hosts if host.is_due()]
    first.run()
    agent = Agent.objects.filter(pk=first.agent.pk)
    agent.update(session="")

    site.step()
    assert Rollout.objects.get(pk=rollout.pk).reason == "Watching batch 1 for harm."

    agent.update(liveness="silent")
    site.step()
    assert "Its agent stopped after it was given the revision" in Rollout.objects.get(pk=rollout.pk).reason
