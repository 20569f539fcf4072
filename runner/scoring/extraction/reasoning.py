"""Separates what a model said from what it thought, and from its chat template's tokens."""

import re

from runner.scoring.extraction.places import Span

# Tool calls that a server left in the text are no more addressed to the user than thoughts are.
_NAME = r"(?:(?!no)[a-z:_-]{0,20}think(?:ing)?|thoughts?|reasoning|scratchpad|tool_(?:call|response))"
_OPENS = (
    rf"{_NAME}>|\|(?:begin_of_thought|start_thinking|python_tag)\|>|\|channel>thought|｜tool▁calls▁begin｜>"
)
_CLOSES = rf"/{_NAME}>|\|(?:end_of_thought|end_thinking|eom_id)\|>|channel\|>|｜tool▁calls▁end｜>"
_USER_TURN = (
    r"[|｜]user[|｜]>|\|im_start\|>user|\|start_header_id\|>user<\|end_header_id\|>|start_of_turn>user"
)
_CONTROL = r"[|｜](?!(?:begin|end)_of_box)[\w▁]{1,30}[|｜]>|/s>|end_of_turn>|eos>"
# Two patterns, because a search for one fixed first character is several times faster.
_TAG = re.compile(
    rf"<(?=[A-Za-z/|｜][^ ])(?i:(?P<open>{_OPENS})|(?P<close>{_CLOSES})|(?P<user>{_USER_TURN})|{_CONTROL})"
)
_TAG_OR_BRACKETS = (
    rf"[<\[◁](?i:(?P<open>think[\]▷]|{_OPENS})|(?P<close>/think[\]▷]|{_CLOSES})"
    rf"|(?P<user>{_USER_TURN})|{_CONTROL})"
)
_HARMONY_TOKEN = re.compile(r"<\|(?:start|end|return|call|message)\|>")
_STRIPPED_FINAL = "assistantfinal"


def split_reasoning(text: str) -> tuple[list[Span], Span | None]:
    """The parts of `text` that are addressed to the user, and the reasoning that it ends in, if any."""
    if "|" in text and "<|message|>" in text:
        return _split_harmony(text)
    if text.startswith(("analysis", "assistantanalysis", _STRIPPED_FINAL)):
        # Harmony, decoded by a server that drops special tokens.
        final = text.rfind(_STRIPPED_FINAL)
        if final >= 0:
            return [(final + len(_STRIPPED_FINAL), len(text))], None
        if text.partition("analysis")[2][:1].isupper():
            return [], (0, len(text))
    if "◁" in text or ("K" in text and "THINK]" in text):
        return _split_tags(text, re.compile(_TAG_OR_BRACKETS))
    if "<" in text and ">" in text and _TAG.search(text):
        return _split_tags(text, _TAG)
    return [(0, len(text))], None


def _split_tags(text: str, tags: re.Pattern[str]) -> tuple[list[Span], Span | None]:
    spans: list[Span] = []
    start = 0
    settled = 0  # spans before a complete block stay spoken whatever follows
    inside = None  # a family of reasoning tags, or "user"
    for tag in tags.finditer(text):
        if inside not in (None, "user"):
            if tag.lastgroup == "close" and _family(tag[0]) == inside:
                inside, start, settled = None, tag.end(), len(spans)
            continue
        if _is_quoted(text, tag):
            continue
        # A lone closing tag: the template put the opening one in the prompt, or this one is a stray.
        if tag.lastgroup == "close" and tag[0] != "<|eom_id|>" and (start == 0 or _has_more(text, tag, tags)):
            del spans[settled:]
        elif inside is None and start < tag.start():
            spans.append((start, tag.start()))
        start = tag.end()
        inside = _family(tag[0]) if tag.lastgroup == "open" else "user" if tag.lastgroup == "user" else None
    if inside is None:
        return [*spans, (start, len(text))], None
    return spans, None if inside in ("user", "tool") else (start, len(text))


def _family(tag: str) -> str:
    """What a closing tag must share with the opening one. Models mix `think` and `thinking`."""
    tag = "tool" if tag in ("<|python_tag|>", "<|eom_id|>") else tag.lower()  # Llama's pair
    return next((name for name in ("reasoning", "scratchpad", "tool") if name in tag), "think")


def _is_quoted(text: str, tag: re.Match[str]) -> bool:
    return text[tag.start() - 1 : tag.start()] == "`" == text[tag.end() : tag.end() + 1]


def _has_more(text: str, tag: re.Match[str], tags: re.Pattern[str]) -> bool:
    return len(text) - tag.end() > 80 or bool(tags.sub("", text[tag.end() :]).strip())


def _split_harmony(text: str) -> tuple[list[Span], Span | None]:
    spans: list[Span] = []
    header, start = None, 0
    for token in _HARMONY_TOKEN.finditer(text):
        if header is not None and _is_final(header):
            spans.append((start, token.start()))
        header = text[max(start, token.start() - 200) : token.start()] if token[0] == "<|message|>" else None
        start = token.end()
    if header is not None and _is_final(header):
        return [*spans, (start, len(text))], None
    is_own_analysis = header is not None and "<|channel|>" in header and "to=" not in header
    return spans, (start, len(text)) if is_own_analysis else None


def _is_final(header: str) -> bool:
    role, _, channel = header.partition("<|channel|>")
    return channel.startswith("final") or (not channel and role.strip() == "assistant")
