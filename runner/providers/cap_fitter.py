"""Chooses each request's output cap, from what the server has said of its context. No I/O happens here."""

from runner.core.records import Completion, Message, Request, ToolResults
from runner.providers.overflow import Overflow

_PROMPTS_REMEMBERED = 4096
_TOKENS_PER_BYTE = 0.5  # on the high side even for LaTeX, until the server's counts show the real figure
_MARGIN = 1.25
_TEMPLATE_TOKENS = 32
_LEAST_LIMIT = 1000  # no model takes less, so a refusal below this is about something else

PromptKey = tuple[str, int]


class CapFitter:
    def __init__(self, asked: int | None, smallest: int) -> None:
        self._smallest = smallest
        self._asked = self._largest = asked
        self._context: int | None = None
        self._counted = (0, 0)  # tokens, and the bytes that they were counted in
        self._fitting: dict[PromptKey, int] = {}

    def cap(self, request: Request) -> int | None:
        if self._context is None and not self._fitting:
            return self._largest
        room = self._fitting.get(_key(request)) or self._room(request)
        return min(filter(None, (room, self._largest)), default=None)

    def refused(self, request: Request, cap: int | None, overflow: Overflow) -> bool:
        """Whether a lower cap is left to try, once the refusal of `cap` has been learnt from."""
        if overflow.largest_cap:
            self._largest = min(overflow.largest_cap, self._largest or overflow.largest_cap)
            return True
        if overflow.is_of_the_cap:
            return self._lower_largest(cap)
        self._context = overflow.context or self._context
        prompt = overflow.prompt if overflow.prompt_is_exact else None
        if overflow.prompt is None and overflow.total and cap and overflow.total > cap:
            prompt = overflow.total - cap
        if prompt:
            self._count(request, prompt)
        lower = self._lower(request, cap, prompt)
        if lower < self._smallest and (cap is None or cap > self._smallest) and not prompt:
            lower = self._smallest
        if lower < self._smallest:
            return False
        self._remember(request, lower)
        return True

    def answered(self, request: Request, reply: Completion, cap: int | None) -> None:
        if not (reply.usage and reply.usage.input):
            return
        if self._context is None and cap and _key(request) in self._fitting:
            self._context = reply.usage.input + cap  # the server names no figure, but this much fits
        if self._context:
            self._count(request, reply.usage.input)

    def _lower_largest(self, cap: int | None) -> bool:
        """Whether a lower cap is left, for a model that takes less and does not say how much."""
        if cap is None or (lower := _step_down(cap, self._asked or cap)) < max(self._smallest, _LEAST_LIMIT):
            return False
        self._largest = min(lower, self._largest or lower)
        return True

    def _lower(self, request: Request, cap: int | None, prompt: int | None) -> int:
        context = self._context
        if context is None or (cap and cap < context and not prompt and self._room(request) is None):
            return self._blindly_lower(cap)
        if cap is None or cap >= context:
            return context - prompt if prompt else self._room(request) or context // 2
        if prompt and context - prompt < cap:
            return context - prompt
        # The prompt is longer than the room that was left for it, by an amount that the server did not say.
        step = _TEMPLATE_TOKENS + (context - cap) // (64 if prompt else 2)
        return min(max(cap - step, cap // 2), self._room(request) or cap)

    def _blindly_lower(self, cap: int | None) -> int:
        return 0 if cap is None else _step_down(cap, self._largest or cap)

    def _room(self, request: Request) -> int | None:
        """What the context leaves, by a generous guess at the prompt. None if that would cost too much."""
        if self._context is None:
            return None
        known, size = _known_tokens(request)
        tokens, counted_size = self._counted
        rate = tokens / counted_size if counted_size else _TOKENS_PER_BYTE
        guess = round(size * rate * _MARGIN) + _TEMPLATE_TOKENS
        room = self._context - known - guess
        return room if room >= max(guess, self._smallest) else None

    def _count(self, request: Request, tokens: int) -> None:
        self._counted = (self._counted[0] + tokens, self._counted[1] + _size(request))

    def _remember(self, request: Request, cap: int) -> None:
        if len(self._fitting) >= _PROMPTS_REMEMBERED:
            del self._fitting[next(iter(self._fitting))]
        key = _key(request)
        self._fitting[key] = min(cap, self._fitting.get(key, cap))


def _step_down(cap: int, first: int) -> int:
    """The next lower cap. The steps double, so that one which nearly fits loses little."""
    return max(cap - max(first - cap, first // 32, 1), cap // 2)


def _key(request: Request) -> PromptKey:
    return request.problem_id, _size(request)


def _known_tokens(request: Request) -> tuple[int, int]:
    """The server's own count up to its last reply, and the bytes that have been added since."""
    added = 0
    for message in reversed(request.messages):
        if isinstance(message, Completion) and message.usage and message.usage.input:
            return message.usage.input + (message.usage.output or 0), added
        added += _message_size(message)
    return 0, _size(request)


def _size(request: Request) -> int:
    tools = sum(len(tool.description) + len(str(tool.parameters)) for tool in request.tools)
    return 1 + len(request.system or "") + tools + sum(map(_message_size, request.messages))


def _message_size(message: Message) -> int:
    if isinstance(message, ToolResults):
        return sum(len(result.output) + len(result.call.arguments) for result in message.results)
    return len(message.text.encode(errors="replace"))
