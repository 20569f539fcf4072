import json
from urllib.parse import quote

import pytest

from runner.core.errors import ProviderError
from runner.core.records import Completion, ToolCall, Usage
from runner.providers.credentials import Scrubber

KEY = 'sk/te"st+0123456789'


def test_a_key_is_hidden_in_every_field_of_a_reply():
    def reply(key):
        call = ToolCall(key, key, key)
        native = [{"text": f"a {key}", key: [key]}]
        return Completion(key, "tool_calls", key, (call,), Usage(1, 2), model=key, detail=key, native=native)

    assert Scrubber([KEY]).completion(reply(KEY)) == reply("[hidden]")


@pytest.mark.parametrize("echo", [KEY, json.dumps(KEY)[1:-1], quote(KEY, safe="")])
def test_escaped_spellings_are_hidden(echo):
    assert Scrubber([f"Bearer {KEY}"]).text(f"<{echo}>") == "<[hidden]>"


@pytest.mark.parametrize("placeholder", ["1", "x", "EMPTY", "anything", "12345678"])
def test_a_placeholder_key_leaves_replies_alone(placeholder):
    reply = Completion(r"x = 1 for anything, so the set is EMPTY: \boxed{12345678}", "stop")
    assert Scrubber([placeholder]).completion(reply) == reply


def test_a_short_key_is_still_hidden_in_messages():
    assert Scrubber(["abcd", "1"]).text("401: key abcd, not abcde") == "401: key [hidden], not abcde"


def test_shortening_a_message_leaves_no_part_of_a_key():
    for padding in range(570, 610):
        message = str(Scrubber([KEY]).error(ProviderError("fatal", "a" * padding + KEY * 50)))
        assert "sk" not in message
        assert len(message) <= 600


def test_a_message_is_one_printable_line():
    assert str(Scrubber([]).error(ProviderError("fatal", "a\r\n b\x1b[2J"))) == r"a b\x1b[2J"
