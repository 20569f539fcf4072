"""OpenRouter's reasoning blocks, which arrive in fragments and must be sent back whole."""

from msgspec import Struct, field

from runner.providers.wire.base import Json

_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _Block(Struct):
    fields: Json
    text_field: str | None = None
    # Its text is this stretch of the reply's reasoning, which it usually repeats, and then `rest`.
    start: int = 0
    end: int = 0
    rest: bytearray = field(default_factory=bytearray)

    def is_continued_by(self, fragment: Json) -> bool:
        known = self.fields
        same = known.get("type") == fragment.get("type") and known.get("index") == fragment.get("index")
        return same and not known.get("signature")  # a signature closes a block


class ReasoningDetails:
    def __init__(self, reasoning: bytearray) -> None:
        self._reasoning = reasoning
        self._blocks = [_Block({})]  # the first only saves a test for none

    def add(self, fragments: list[Json], thought: str | None) -> None:
        """`thought` came in the same chunk, and is about to be added to the reasoning."""
        here = len(self._reasoning)
        for fragment in fragments:
            block, text_field = self._blocks[-1], _TEXT_FIELDS.get(str(fragment.get("type")))
            if text_field is None:
                self._blocks.append(_Block(fragment))
                continue
            text = fragment.pop(text_field, None)
            if fragment != block.fields or fragment.get("signature"):
                if block.is_continued_by(fragment):
                    block.fields |= {name: value for name, value in fragment.items() if value}
                else:
                    self._blocks.append(block := _Block(fragment, text_field, here, here))
            if text and text == thought and block.end == here and not block.rest:
                block.end += len(text.encode())
            elif text:
                block.rest += str(text).encode()

    def blocks(self) -> list[Json]:
        return [
            block.fields | {block.text_field: self._text(block)} if block.text_field else block.fields
            for block in self._blocks[1:]
        ]

    def _text(self, block: _Block) -> str:
        return (self._reasoning[block.start : block.end] + block.rest).decode()
