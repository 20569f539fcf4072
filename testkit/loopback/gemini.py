"""Google's generateContent format."""

import base64
import re

from testkit.loopback.common import (
    frame,
    message_of,
    only_fields,
    pieces,
    require,
    sign,
    tool_call_id,
    top_logprobs,
)
from testkit.loopback.messages import as_object

FIELDS = "model contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent"
LEVELS = ("minimal", "low", "medium", "high", "xhigh")
FINISH = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "refusal": "SAFETY",
    "continue": "CONTINUATION",
}
STATUS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
RPC = "type.googleapis.com/google.rpc."
# Google words a minute's limit and a day's alike; only the details tell them apart.
QUOTA_WORDS = "You exceeded your current quota, please check your plan and billing details."


def camel(fields):
    """Google reads either spelling of a field's name."""
    return {re.sub(r"_(.)", lambda found: found[1].upper(), name): value for name, value in fields.items()}


def read(call):
    body = camel(call.body)
    only_fields(body, f"{FIELDS} serviceTier labels store continuationToken")
    require(body.get("contents"), "contents is not specified")
    config = _config(call)
    call.seed, call.max_tokens = config.get("seed"), config.get("maxOutputTokens")
    require(call.seed is None or -(2**31) <= call.seed < 2**31, "Invalid value at 'seed' (TYPE_INT32)")
    if "systemInstruction" in body:
        call.system = "".join(part["text"] for part in body["systemInstruction"]["parts"])
    call.tools = [f["name"] for tool in body.get("tools", ()) for f in camel(tool)["functionDeclarations"]]
    _read_thinking(call, camel(config.get("thinkingConfig", {})))
    _read_contents(call)
    if "continuationToken" in body:
        call.hop = int(base64.b64decode(body["continuationToken"]).split(b":")[0])
        require(body["continuationToken"] == _token(call, call.hop), "The request changed between hops.")


def _config(call):
    return camel(camel(call.body).get("generationConfig", {}))


def _token(call, hop):
    rest = {name: value for name, value in camel(call.body).items() if name != "continuationToken"}
    return base64.b64encode(f"{hop}:{sign(rest)}".encode()).decode()


def _read_thinking(call, thinking):
    level, budget = thinking.get("thinkingLevel"), thinking.get("thinkingBudget")
    require(level is None or budget is None, "Only one of thinking budget and thinking level can be set.")
    require(level is None or level.lower() in LEVELS, "Invalid value at 'thinking_level'.")
    if call.model.startswith("gemini-2.5"):
        require(level is None, "Thinking level is not supported for this model.")
        require((budget or 0) <= (32768 if "pro" in call.model else 24576), "The thinking budget is invalid.")
    call.thinking = level.lower() if level else budget


def _read_contents(call):
    unanswered = []
    for content in call.body["contents"]:
        parts, role = [camel(part) for part in content["parts"]], content.get("role", "user")
        require(parts, "contents.parts must not be empty.")
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        require([_identity(r) for r in results] == unanswered, "Each function call needs its response next.")
        calls = [part for part in parts if "functionCall" in part]
        unanswered = [_identity(part["functionCall"]) for part in calls]
        if role == "model":
            _check_echo(call, calls)
            call.turn += 1
        elif results:
            call.tool_results += ["".join(map(str, result["response"].values())) for result in results]
        if role == "user" and len(results) < len(parts):
            call.user_texts.append("".join(part.get("text", "") for part in parts))
    require(not unanswered, "Each function call needs its response next.")


def _identity(function):
    return function["name"], function.get("id")


def _check_echo(call, calls):
    if calls and not call.model.startswith("gemini-2"):
        signed = calls[0].get("thoughtSignature") == sign(calls[0]["functionCall"])
        require(signed, "Function call is missing a valid thought_signature.")


def whole(call, reply):
    parts = _parts(call, reply, lambda text: [text] if text else [])
    candidate = {"content": {"role": "model"} | ({"parts": parts} if parts else {}), **_ending(call, reply)}
    return _response(call, reply, candidate, _usage(reply))


def events(call, reply):
    def event(parts, usage, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return frame(_response(call, reply, candidate, usage), newline=b"\r\n")

    so_far = {"promptTokenCount": reply.input_tokens, "totalTokenCount": reply.input_tokens}
    for part in _parts(call, reply, lambda text: pieces(text, reply)):
        yield event([part], so_far)
    signed = {"thoughtSignature": sign(reply.text)} if reply.reasoning and not reply.tool_calls else {}
    yield event([{"text": "", **signed}], _usage(reply), **_ending(call, reply))


def error(fault):
    status, message, details = fault.code, message_of(fault), []
    if fault.kind == "overflow":
        message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    elif status == 429:
        period = "Day" if fault.kind == "quota" else "Minute"
        violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel", "quotaValue": "250"}
        message = fault.message or QUOTA_WORDS
        details.append({"@type": RPC + "QuotaFailure", "violations": [violation]})
    elif status == 401 and not fault.status and fault.kind != 401:
        status = 400
        details.append({"@type": RPC + "ErrorInfo", "reason": "API_KEY_INVALID", "domain": "googleapis.com"})
    if isinstance(fault.retry_after, int | float):
        details.append({"@type": RPC + "RetryInfo", "retryDelay": f"{fault.retry_after}s"})
    name = STATUS.get(status, "UNKNOWN")
    return status, {"error": {"code": status, "message": message, "status": name, "details": details}}


def error_event(fault):
    return frame(error(fault)[1], newline=b"\r\n")


def _response(call, reply, candidate, usage):
    body = {"candidates": [{**candidate, "index": 0}], "modelVersion": reply.model, **reply.extra}
    return body | {"responseId": f"r{call.number}"} | ({"usageMetadata": usage} if reply.usage else {})


def _parts(call, reply, split):
    shown = camel(_config(call).get("thinkingConfig", {})).get("includeThoughts")
    parts = [{"text": piece, "thought": True} for piece in split(reply.reasoning if shown else "")]
    parts += [{"text": piece} for piece in split(reply.text)]
    for index, (name, arguments) in enumerate(reply.tool_calls):
        function = {"name": name, "args": as_object(arguments)}
        if not call.model.startswith("gemini-2"):
            function["id"] = tool_call_id("fc", call, reply, index)
        parts.append({"functionCall": function} | ({} if index else {"thoughtSignature": sign(function)}))
    return parts


def _ending(call, reply):
    ending = {"finishReason": FINISH.get(reply.finish, reply.finish)}
    if reply.finish == "continue":
        ending["continuationToken"] = _token(call, call.hop + 1)
    if reply.logprobs and _config(call).get("responseLogprobs"):
        tops = [
            [{"token": f"t{rank}", "logProbability": value} for rank, value in enumerate(top)]
            for top in top_logprobs(reply)
        ]
        ending["logprobsResult"] = {
            "topCandidates": [{"candidates": top} for top in tops],
            "chosenCandidates": [top[0] for top in tops],
        }
    return ending


def _usage(reply):
    counts = {
        "promptTokenCount": reply.input_tokens,
        "cachedContentTokenCount": reply.cache_read,
        "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
        "thoughtsTokenCount": reply.reasoning_tokens,
        "totalTokenCount": reply.input_tokens + reply.output_tokens,
    }
    # Protobuf's JSON leaves zeros out.
    return {name: count for name, count in counts.items() if count}
