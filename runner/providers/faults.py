"""The one classification of what providers report as errors."""

import json
import re
from collections.abc import Mapping
from typing import Any

from runner.core.errors import Fault, ProviderError
from runner.core.records import REPETITION, Completion, Usage
from runner.providers.overflow import CapTooLarge, any_of, read_overflow
from runner.providers.rate_limits import retry_after
from runner.providers.wire.decoding import dig, loose

_MAX_SEARCHED = 8000

_FILTERED = any_of(
    r"content[_ ](filter|policy|management policy)|ResponsibleAIPolicy|flagged_input|Content Exists Risk",
    r"(cyber|bio)_policy|violating our usage polic|(input|prompt) was flagged",
    r'potentially unsafe or sensitive content|"code": "?1301\b',
)
# Gemini says "exceeded your current quota" of every 429, so only codes can tell these apart.
_EXHAUSTED = any_of(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit|billing_error",
    r"spend_limit_(exceeded|reached)|usage_limit_exceeded",
    r"credit balance is too low|reached your specified .{0,20}usage limits",
    r"used all available credits|(exceeded|depleted) your monthly included credits",
    r"exceeded_current_quota_error|insufficient (account )?balance",
    r'account is in arrears|"code": "?1113\b|(tokens|requests) per day limit exceeded',
    r'"quotaId": "[^"]*PerDay|limit: 0\b(?!\.\d)|per day \([RT]PD\)|free-models-per-day',
)
# Groq's 400 for a reply that it could not parse. It quotes the model, so its words are no guide.
_BAD_GENERATION = ("tool_use_failed", "output_parse_failed")
_CAP_OVER_QUOTA = any_of(r"Request too large for .{0,200}per min")
_SERVER_LACKS_A_FLAG = any_of(r"requires? (the )?`?--[a-z]")  # llama.cpp says so with a 500
_NO_UPSTREAM = any_of(r"No endpoints found that")  # OpenRouter's 404 for a setting
_CROWDED = any_of(r"Context size has been exceeded")  # llama.cpp, of the context that its slots share
_LOADING = any_of(
    r"(?<!error )(?<!failed )(?<!while )loading (the )?model",
    r"\b(model|is) (is |currently |still )*(loading|warming up)",
)
_LOOPED = any_of(r"token repeat limit reached")  # Ollama
_ABOUT_A_TURN = any_of(r"\b(messages|contents|input)(\.\d|\[\d)")
_ABOUT_A_SETTING = any_of(
    r"temperature|\btop_?[pk]\b|max_?\w{0,12}tokens|logprobs|\bseed\b|stream_options|tool.choice",
    r"reasoning[._]|thinking|budget_tokens|\beffort\b|cache_control|anthropic-(version|beta)",
    r"unsupported|not supported|does not support|not permitted|not allowed|must be verified",
    r"(unknown|unrecognized|unexpected|invalid)[ _](\w+ )?(param|field|name|key|request arg)",
    r"api.?key|model_not_found|(invalid|unknown|valid) model|FAILED_PRECONDITION|decommissioned",
    r"supported (API )?model names",
    r"\bmodel\b.{0,100}(not found|not exist|not available|is required)",
    r"plain HTTP request|HTTP request to an HTTPS",
)
_PROMPT_PARAMETERS = ("", "messages", "input", "prompt")
_PASSING_STATUSES = (408, 409, 424, 425, 498, 499)  # the 4xx that the same request may not meet again
# An error inside a 200 has a name in place of a status.
_STATUS_BY_NAME = (
    (any_of(r"rate_limit|RESOURCE_EXHAUSTED|too_many_requests"), 429),
    (any_of(r"server_error|overloaded|api_error|timeout"), 500),
    (any_of(r"authentication_error|invalid_api_key|UNAUTHENTICATED|permission_(error|denied)"), 401),
    (any_of(r"not_found"), 404),
    (any_of(r"request_too_large"), 413),
    (any_of(r"invalid_(request|argument|prompt)|bad_?request|context_length|content_filter|_policy"), 400),
    (any_of(r"^(1261|1301)\b"), 400),  # Z.ai's long prompt and its filter
)
_ADVICE = {
    401: "check the key",
    402: "check the account's credit",
    403: "check the key and its access to this model",
    404: "check the model's name and base_url, which often ends in /v1",
    405: "check base_url",
    407: "check the proxy's credentials",
}


class Absent(ProviderError):
    """The API or the model is not there: a wrong address or name, unless it has already answered."""

    def __init__(self, status: int, advice: str, words: str) -> None:
        super().__init__("fatal", f"HTTP {status} ({advice}): {words}")
        self.as_outage = f"HTTP {status} from an address that has answered before: {words}"


class Loading(ProviderError):
    """The server is up, and its model is not yet."""


class Crowded(ProviderError):
    """The replies under way, together or one alone, have filled the server's context."""

    def __init__(self, words: str, *, maybe_billed: bool = False) -> None:
        # One that had company is sent again with less, so only one that was alone ends in this error.
        remedy = "give llama-server a larger --ctx-size, or lower --max-tokens"
        super().__init__("transient", f"{words} ({remedy})", maybe_billed=maybe_billed)


def error_response(status: int, headers: Mapping[str, str], body: bytes) -> Completion:
    """The truncation or refusal that an HTTP error stands for, or ProviderError. Headers are lower case."""
    if 300 <= status < 400:
        target = headers.get("location", "elsewhere")
        raise ProviderError("fatal", f"HTTP {status}: check base_url, which redirects to {target}")
    if is_web_page(body) and status in (400, 403, 404, 405):
        raise web_page_error(status, body)
    report = _Report(_page_title(body) if is_web_page(body) else loose(body), status)
    if completion := report.completion(Usage(input=0, output=0)):
        return completion
    wait = retry_after(headers, report.text)
    fault = report.fault(told_to_wait=wait is not None)
    match headers.get("x-should-retry", "").lower():
        case "true" if fault in ("rejected", "fatal"):
            fault = "transient"
        case "false" if fault in ("throttled", "transient"):
            fault = "rejected"
    if fault == "fatal" and status in (404, 405) and report.advice == _ADVICE[status]:
        raise Absent(status, _ADVICE[status], report.message)
    advice = f" ({report.advice})" if fault == "fatal" and report.advice else ""
    kind = Loading if fault == "transient" and _LOADING.search(report.text) else ProviderError
    raise kind(fault, f"HTTP {status}{advice}: {report.message}", retry_after=wait)


def error_in_reply(error: Any) -> Completion:
    """The outcome that an error inside a 200 stands for, or a ProviderError that may have been billed."""
    report = _Report(error, None)
    if completion := report.completion(None):
        return completion
    wait = retry_after({}, report.text)
    fault = report.fault(told_to_wait=wait is not None)
    raise ProviderError(
        fault, f"error inside the reply: {report.message}", retry_after=wait, maybe_billed=True
    )


def is_web_page(body: bytes) -> bool:
    return body[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def web_page_error(status: int, body: bytes) -> Absent:
    return Absent(status, "check base_url", f"the server sent {_page_title(body)}")


def _page_title(body: bytes) -> str:
    title = re.search(rb"<title>([^<]{1,500})</title>", body[:_MAX_SEARCHED], re.I)
    return f"a web page titled {title[1].decode(errors='replace')}" if title else "a web page"


class _Report:
    """An error body in any provider's shape."""

    def __init__(self, payload: Any, status: int | None) -> None:
        if isinstance(payload, list) and payload:
            payload = payload[0]
        error = dig(payload, "error") if isinstance(dig(payload, "error"), dict) else payload
        try:
            whole = payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False)
        except RecursionError:
            whole = "an error nested too deeply to show"
        self.text = whole[:_MAX_SEARCHED]
        self.message = _message(error) or whole or "no message"
        self.status = status or implied_status(error)
        self.param = dig(error, "param")
        if dig(error, "code") in _BAD_GENERATION:
            self.text, self.status = "", 500

    def completion(self, usage: Usage | None) -> Completion | None:
        if _CROWDED.search(self.text):
            raise Crowded(self.message, maybe_billed=usage is None)
        if _LOOPED.search(self.text):
            return Completion("", "length", detail=REPETITION)
        is_bad_request = self.status in (400, 413, 422)
        is_moderated = self.status == 403 and "flagged_input" in self.text  # OpenRouter's form
        if overflow := read_overflow(self.text) if is_bad_request else None:
            if not overflow.is_of_the_prompt:
                raise CapTooLarge(self.message, overflow)
            return Completion("", "length", usage=usage, detail=self.message, context=overflow.named_context)
        if is_moderated or (is_bad_request and _FILTERED.search(self.text)):
            return Completion("", "refusal", usage=usage, detail=self.message)
        return None

    def fault(self, *, told_to_wait: bool) -> Fault:
        status = self.status
        if any(words.search(self.text) for words in (_EXHAUSTED, _CAP_OVER_QUOTA, _SERVER_LACKS_A_FLAG)):
            return "fatal"
        if status == 429 or (status == 402 and told_to_wait):
            return "throttled"
        if status in _ADVICE or status in (410, 415, 426, 431, 451):
            return "fatal"
        if status in (400, 422):
            return "fatal" if self._is_about_a_setting() else "rejected"
        return "rejected" if 400 <= status < 500 and status not in _PASSING_STATUSES else "transient"

    @property
    def advice(self) -> str | None:
        if _CAP_OVER_QUOTA.search(self.text):
            return "lower max_tokens"
        if _NO_UPSTREAM.search(self.text):
            return "no host behind this router takes all of the settings; leave one out"
        return "the quota or credit is used up" if _EXHAUSTED.search(self.text) else _ADVICE.get(self.status)

    def _is_about_a_setting(self) -> bool:
        if _ABOUT_A_TURN.search(self.text):
            return False
        names_a_setting = isinstance(self.param, str) and self.param not in _PROMPT_PARAMETERS
        return names_a_setting or bool(_ABOUT_A_SETTING.search(self.text))


def _message(error: Any) -> str | None:
    words = (error, dig(error, "message"), dig(error, "error"), dig(error, "detail"))
    message = next((word for word in words if isinstance(word, str) and word), None)
    if message is None:
        return None
    names = (dig(error, "code"), dig(error, "status"), dig(error, "type"))
    name = next((name for name in names if isinstance(name, str) and name and not name.isdigit()), None)
    upstream = dig(error, "metadata", "raw")  # OpenRouter's own message says only that the host failed
    return message + (f": {upstream}" if isinstance(upstream, str) else "") + (f" [{name}]" if name else "")


def implied_status(error: Any) -> int:
    """The HTTP status that an error would have had, where it came in a 200 or in a batch."""
    names = [name for key in ("code", "status", "type") if isinstance(name := dig(error, key), int | str)]
    for name in names:
        if re.fullmatch(r"[45][0-9][0-9]", str(name)):
            return int(name)
    joined = " ".join(map(str, names))[:_MAX_SEARCHED]
    if isinstance(error, str) and error.startswith("Input validation error"):  # TGI gives no code
        return 422
    return next((status for pattern, status in _STATUS_BY_NAME if pattern.search(joined)), 500)
