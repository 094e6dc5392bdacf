import tracemalloc

from apps.core.asgi import Request
from trimtab_agent.shared import consul_answers
from trimtab_agent.shared.acl import Rights, service_identity
from trimtab_agent.shared.catalog import Slice
from trimtab_agent.shared.consul_answers import Answers, read_at

READER = Rights(service_identity("web"))
NAMES = Slice(tags={"web": ("v2",)})


def test_an_answer_is_kept_for_the_same_rights_only():
    answers, question = Answers(NAMES), read_at("catalog/services", "", "dc1").question
    assert answers.to(question, READER) is answers.to(question, READER)
    assert answers.to(question, Rights()) == b"{}"


def test_answers_from_replaced_slices_do_not_push_out_the_others(monkeypatch):
    monkeypatch.setattr(consul_answers, "_budget", consul_answers._Budget())
    monkeypatch.setattr(consul_answers, "MOST_BYTES_KEPT", 50_000)
    answers, question = Answers(NAMES), read_at("catalog/services", "", "dc1").question
    body = answers.to(question, READER)
    for _ in range(100):
        Answers(NAMES).to(question, READER)
    assert answers.to(question, READER) is body


def test_long_questions_from_a_caller_with_no_rights_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(consul_answers, "MOST_BYTES_KEPT", 500_000)
    slices = [Answers(Slice()) for _ in range(40)]
    tracemalloc.start()
    try:
        for number, answers in enumerate(slices):
            query = "&".join(f"tag={number}-{tag}" for tag in range(1000))
            request = Request({"method": "GET", "path": "/", "headers": [], "query_string": query.encode()}, None)
            assert len(request.query) == 1000
            assert answers.to(read_at("health/service/web", query, "dc1").question, Rights()) == b"[]"
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1_500_000
