"""Chat Completions, as OpenAI defined it and many other servers speak it."""

import re
from typing import ClassVar

import msgspec

from runner.core.errors import ProviderError
from runner.core.records import Completion, Message, Request, ToolResults, UserText
from runner.providers.wire.base import TOP_LOGPROBS, Json, StreamParser, Wire, given
from runner.providers.wire.chat_reply import ChatReply, assistant_turn

_REFUSES_MAX_TOKENS = re.compile(r"o\d(-|$)|gpt-[5-9]")
_CANNOT_STREAM = re.compile(r"logprobs is not supported with tools \+ stream")  # llama.cpp


class ChatWire(Wire):
    reserved: ClassVar = {
        "messages": "prompt",
        "model": "model",
        "stream": "stream",
        "n": "samples",
        "seed": "seed",
        "max_tokens": "max_tokens",
        "max_completion_tokens": "max_tokens",
    }

    def path(self, *, stream: bool = False) -> str:
        return "/chat/completions"

    def parse(self, body: bytes) -> Completion:
        return self._reply().whole(body)

    def stream_parser(self) -> StreamParser:
        return self._reply()

    def streams(self, request: Request) -> bool:
        wants_both = bool(request.tools) and self.settings.needs_logprobs
        return self.settings.stream and (self.preset.streams_logprobs_with_tools or not wants_both)

    def concede(self, error: ProviderError) -> bool:
        if not _CANNOT_STREAM.search(str(error)):
            return False
        self.preset = msgspec.structs.replace(self.preset, streams_logprobs_with_tools=False)
        return True

    def _reply(self) -> ChatReply:
        stop = self.settings.extra_body.get("stop")
        return ChatReply(stop if isinstance(stop, list) else [str(stop)], ends_loops=self.preset.ends_loops)

    def _cap_fields(self, cap: int) -> Json:
        return {
            "max_completion_tokens" if _REFUSES_MAX_TOKENS.match(self.model) else self.preset.cap_field: cap
        }

    def _options(self) -> Json:
        settings = self.settings
        options = given(model=self.model, temperature=settings.temperature, top_p=settings.top_p)
        options |= self.preset.fixed_fields
        if settings.needs_logprobs:
            options |= self._logprobs()
        if self.model.startswith(self.preset.cache_opt_in):
            options["cache_control"] = {"type": "ephemeral"}
        return options | self._thinking()

    def _logprobs(self) -> Json:
        if self.preset.logprobs == "none":
            raise self._no_logprobs()
        if self.preset.logprobs == "count":
            return {"logprobs": TOP_LOGPROBS}
        return {"logprobs": True, "top_logprobs": TOP_LOGPROBS}

    def _thinking(self) -> Json:
        thinking = self.settings.thinking
        if thinking is None:
            return {}
        is_on = thinking not in (0, "none")
        match self.preset.thinking_switch:
            case "template":  # each family's chat template reads a name of its own
                effort = thinking if is_on and isinstance(thinking, str) else None
                arguments = given(enable_thinking=is_on, thinking=is_on, reasoning_effort=effort)
                amount = self._amount(thinking if is_on or self.preset.budget_field else "none")
                return amount | {"chat_template_kwargs": arguments}
            case "type" if is_on:
                return self._amount(thinking) | {"thinking": {"type": "enabled"}}
            case "type":
                return {"thinking": {"type": "disabled"}}
            case "enabled" if not is_on:
                return {"reasoning": {"enabled": False}}
        return self._amount(thinking)

    def _amount(self, thinking: int | str) -> Json:
        if isinstance(thinking, str) and self.preset.efforts:
            self._require_level(thinking, self.preset.efforts)
        field = self.preset.effort_field if isinstance(thinking, str) else self.preset.budget_field
        if field is None:
            remedy = "give a level such as high, or put the server's own field in extra_body"
            raise self._cannot_send("a thinking budget", remedy)
        table, _, key = field.rpartition(".")
        return {table: {key: thinking}} if table else {key: thinking}

    def _conversation(self, request: Request, stream: bool) -> Json:
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            messages += self._turn(message)
        body: Json = {"messages": messages}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": msgspec.structs.asdict(tool)} for tool in request.tools
            ]
        if request.seed is not None:
            body[self.preset.seed_field] = request.seed
        if stream:
            body["stream"] = True
        if stream and self.preset.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        return body

    def _turn(self, message: Message) -> list[Json]:
        if isinstance(message, UserText):
            return [{"role": "user", "content": message.text}]
        if isinstance(message, ToolResults):
            return [
                {"role": "tool", "tool_call_id": result.call.id, "content": result.output}
                for result in message.results
            ]
        turn = message.native or assistant_turn(message.text, message.tool_calls)
        if self.preset.echoes_empty_reasoning and message.tool_calls:
            turn = {"reasoning_content": ""} | turn
        return [turn]
