import asyncio
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from curation.models.cache.keys import serialize_request
from curation.models.event_loop import run_async
from curation.models.hosted.adapter import build_content
from curation.models.hosted.openai import OpenAI
from curation.models.priority import PrioritySemaphore, has_priority
from curation.models.prompt_cache import PromptCache, list_prefixes
from curation.models.request import Message, Request
from curation.models.spec import Model
from tests.helpers.caching_server import CachingServer, parse_prompt
from tests.helpers.gateway import ask_all, ask_once, open_test_gateway

LONG = "A long shared text. " * 400
MODEL = Model(model="openai:m")


def build_marked_request(model, prefix, rest):
    return Request(model, [Message("user", prefix + rest, prefix_length=len(prefix))], 20)


@pytest.fixture
def server():
    with CachingServer(lambda model, text: "Yes.", latency_seconds=0.005) as server:
        yield server


@pytest.mark.parametrize(("rules", "write_factor"), [("anthropic", 1.25), ("explicit", 1.25), ("automatic", 1)])
def test_concurrent_requests_write_a_prefix_once(tmp_path, server, rules, write_factor):
    model = Model(model=server.build_spec(f"m-{rules}"), price={"input": 1, "output": 0, "cached_input": 0.1})
    requests = [
        build_marked_request(model, f"{index} {LONG}", f"Question {n}?") for index in range(3) for n in range(4)
    ]
    with open_test_gateway(tmp_path, model) as gateway:
        ask_all(gateway, [Request(model, [Message("user", LONG)], 20)])  # Shows whether the server bills writes.
        first_cost = server.billed_tokens.total()
        ask_all(gateway, [*requests, Request(model, [Message("user", f"Unshared. {LONG}")], 20)])
        usage = gateway.get_usage()["step"]
    assert server.billed_tokens.total() - first_cost == pytest.approx(2000 * (3 * write_factor + 0.9 + 1), rel=0.1)
    assert usage.cached_input_tokens == server.cached_tokens == pytest.approx(9 * 2000, rel=0.05)
    assert usage.cost_usd * 1e6 == pytest.approx(server.billed_tokens.total())


def test_a_repeated_system_prompt_is_marked_and_a_unique_one_is_not(tmp_path, server):
    model = Model(model=server.build_spec("m-anthropic"))
    systems = [LONG] * 10 + [f"{index} {LONG}" for index in range(3)] + ["Short."] * 3
    ask_once(
        tmp_path, [Request(model, [Message("system", s), Message("user", f"{n}?")], 20) for n, s in enumerate(systems)]
    )
    assert [body["system"][0]["text"] for body in server.requests if parse_prompt(body)[1]] == [LONG] * 9
    assert server.cached_tokens == pytest.approx(8 * 2000, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "budget"), [({"max_concurrency": 2}, None), ({"requests_per_minute": 1200}, None), ({}, 0.1)]
)
def test_a_second_request_does_not_queue_behind_first_requests(tmp_path, server, settings, budget):
    model = Model(model=server.build_spec("m-anthropic"), price={"input": 1, "output": 0}, **settings)
    requests = [build_marked_request(model, f"{index:2} {LONG}", f"{n}?") for n in (1, 2) for index in range(12)]
    ask_once(tmp_path, requests, budget=budget)
    prompts = [parse_prompt(body)[0] for body in server.requests]
    assert sum(prompt.endswith("2?") for prompt in prompts[:12]) >= 3


def test_marks_that_would_not_pay_are_removed():
    def count_marks(model, prefix):
        return len(list_prefixes(PromptCache().select_marks(build_marked_request(model, prefix, "Why?"))))

    batched = MODEL.model_copy(update={"batch": True})
    assert [count_marks(MODEL, LONG), count_marks(MODEL, "Short. "), count_marks(batched, LONG)] == [1, 0, 0]
    assert count_marks(Model(model="openai:m", price={"input": 0, "output": 0}), LONG) == 0


def test_a_mark_is_not_in_the_cache_key():
    request = build_marked_request(MODEL, LONG, "Why?")
    unmarked = replace(request, messages=[Message("user", f"{LONG}Why?")])
    assert serialize_request(request, 0) == serialize_request(unmarked, 0)


@pytest.mark.parametrize(
    ("text", "length", "expected"),
    [
        ("ab", None, [{}, {"text": "ab"}]),
        ("ab", 0, [{"mark": 1}, {"text": "ab"}]),
        ("ab", 1, [{}, {"text": "a", "mark": 1}, {"text": "b"}]),
        ("a\n", 1, [{}, {"text": "a\n", "mark": 1}]),
        ("\na", 1, [{"mark": 1}, {"text": "\na"}]),
    ],
)
def test_content_is_split_at_the_mark_without_blank_parts(text, length, expected):
    parts = build_content(Message("user", text, prefix_length=length), [{}], {"mark": 1})
    assert [{key: value for key, value in part.items() if key != "type"} for part in parts] == expected


def test_breakpoints_fit_the_sdk_types_and_are_dropped_once_refused():
    from openai.types.chat.chat_completion_content_part_text_param import ChatCompletionContentPartTextParam

    adapter, request = OpenAI(MODEL), build_marked_request(MODEL, LONG, "Why?")
    plain_body = adapter.build_body(request)
    usage = {"prompt_tokens": 2000, "prompt_tokens_details": {"cache_write_tokens": 2000}}
    adapter.parse_completion(request, {"choices": [{"message": {"content": "Yes."}}], "usage": usage})
    body = adapter.build_body(request)
    parts = body["messages"][0]["content"]
    assert TypeAdapter(list[ChatCompletionContentPartTextParam]).validate_python(parts) == parts
    adapter.drop_refused_parameters(request, body, "Unknown parameter: 'prompt_cache_breakpoint'.")
    assert adapter.build_body(request) == plain_body


def test_cancelled_waiters_leave_the_semaphore_usable():
    async def list_admissions():
        semaphore, admitted = PrioritySemaphore(), []

        async def enter(name):
            has_priority.set(name.startswith("priority"))
            async with semaphore:
                admitted.append(name)

        async with semaphore:
            tasks = [asyncio.create_task(enter(name)) for name in ("a", "b", "priority 1", "priority 2")]
            await asyncio.sleep(0)
            tasks[0].cancel()
        tasks[2].cancel()  # It has just been admitted.
        await asyncio.gather(*tasks, return_exceptions=True)
        return admitted

    assert run_async(list_admissions()) == ["priority 2", "b"]
