"""Separates what a model said from what it thought, and from its chat template's tokens."""

import re

from runner.scoring.extraction.excerpt import Span

_NAME = r"(?:(?:seed:|mm:)?think(?:ing)?|thoughts?|reasoning|scratchpad)"
# Each alternative starts with a literal, which lets the search skip ahead quickly.
_TAG = re.compile(
    rf"<(?i:(?P<open>{_NAME}>|\|(?:begin_of_thought|start_thinking)\|>|\|channel>thought)"
    rf"|(?P<close>/{_NAME}>|\|(?:end_of_thought|end_thinking)\|>|channel\|>)"
    r"|[|｜][\w▁]{1,30}[|｜]>|/s>|end_of_turn>|eos>)"
)
_TAG_OR_BRACKETS = re.compile(
    _TAG.pattern.replace("<(?i:(?P<open>", r"[<\[◁](?i:(?P<open>think[\]▷]|", 1).replace(
        "(?P<close>", r"(?P<close>/think[\]▷]|", 1
    )
)
_HARMONY_TOKEN = re.compile(r"<\|(?:start|end|return|call|message)\|>")
_STOPPED_AT_BOX = re.compile(r"\\boxed\s*\{[^{}]*\d[^{}]*\}[\s$.*\\\])]*\Z")
_STRIPPED_FINAL = "assistantfinal"


def spoken_spans(text: str, truncated: bool) -> list[Span]:
    """The parts of `text` that are addressed to the user."""
    if "|" in text and "<|message|>" in text:
        return _harmony_spans(text, truncated)
    if text.startswith(("analysis", "assistantanalysis", _STRIPPED_FINAL)):
        # Harmony, decoded by a server that drops special tokens.
        final = text.rfind(_STRIPPED_FINAL)
        if final >= 0:
            return [(final + len(_STRIPPED_FINAL), len(text))]
        if text.partition("analysis")[2][:1].isupper():
            return []
    if "◁" in text or ("K" in text and "THINK]" in text):
        return _outside_tags(text, _TAG_OR_BRACKETS)
    if "<" in text:
        return _outside_tags(text, _TAG)
    return [(0, len(text))]


def is_unsent_box(text: str) -> bool:
    """Whether a reading of `text` can only have come from harmony's analysis channel."""
    return "|" in text and "<|message|>" in text and not _harmony_spans(text, truncated=True)


def _outside_tags(text: str, tags: re.Pattern[str]) -> list[Span]:
    spans: list[Span] = []
    start = 0
    settled = 0  # spans before a complete block stay spoken whatever follows
    closer = None
    for tag in tags.finditer(text):
        if closer is not None:
            if tag.lastgroup == "close" and _family(tag[0]) == closer:
                closer, start, settled = None, tag.end(), len(spans)
        elif tag.lastgroup == "close":
            # The template put the opening tag in the prompt, or the model repeats the closing one.
            if start == 0 or text[tag.end() : tag.end() + 200].strip():
                del spans[settled:]
            else:
                spans.append((start, tag.start()))
            start = tag.end()
        elif not _is_quoted(text, tag):
            spans.append((start, tag.start()))
            start = tag.end()
            closer = _family(tag[0]) if tag.lastgroup == "open" else None
    if closer is None:
        spans.append((start, len(text)))
    return [span for span in spans if span[0] < span[1]]


def _family(tag: str) -> str:
    """What a closing tag must share with the opening one. Models mix `think` and `thinking`."""
    name = tag.lower()
    return "reasoning" if "reasoning" in name else "scratchpad" if "scratchpad" in name else "think"


def _is_quoted(text: str, tag: re.Match[str]) -> bool:
    return text[tag.start() - 1 : tag.start()] == "`" == text[tag.end() : tag.end() + 1]


def _harmony_spans(text: str, truncated: bool) -> list[Span]:
    spans: list[Span] = []
    header, start, in_body = "", 0, False
    last = (0, 0)
    for token in [*_HARMONY_TOKEN.finditer(text), None]:
        end = token.start() if token else len(text)
        opens_body = token is not None and token[0] == "<|message|>"
        if opens_body:
            header = text[max(start, end - 200) : end]
        elif in_body and _is_final(header):
            spans.append((start, end))
        elif in_body:
            last = (start, end) if _is_own_analysis(header) and token is None else (0, 0)
        in_body, start = opens_body, token.end() if token else end
    if spans or truncated:
        return spans
    # Kaggle solvers stop gpt-oss as soon as it writes a box, so no final channel ever follows.
    box = _STOPPED_AT_BOX.search(text, max(last[0], last[1] - 200), last[1])
    return [box.span()] if box else []


def _is_final(header: str) -> bool:
    role, _, channel = header.partition("<|channel|>")
    return channel.startswith("final") or (not channel and role.strip() == "assistant")


def _is_own_analysis(header: str) -> bool:
    return "<|channel|>" in header and "to=" not in header
