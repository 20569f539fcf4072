"""OpenRouter's reasoning blocks, which arrive in fragments and must be sent back whole."""

from msgspec import Struct

from runner.providers.wire.base import Json

_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _Block(Struct):
    fields: Json
    text_field: str | None
    # Its text is this stretch of the reply's reasoning, which it usually repeats, and then `rest`.
    start: int
    end: int
    rest: bytearray


class ReasoningDetails:
    def __init__(self, reasoning: bytearray) -> None:
        self._reasoning = reasoning
        self._blocks: list[_Block] = []

    def add(self, fragments: list[Json], thought: str | None) -> None:
        """`thought` came in the same chunk, and is about to be added to the reasoning."""
        for fragment in fragments:
            block = self._blocks[-1] if self._blocks else None
            if block is None or block.text_field is None or not self._continues(block, fragment):
                block = self._open(fragment)
            if block.text_field is None:
                continue
            text = fragment.pop(block.text_field, None)
            if fragment != block.fields:
                block.fields |= {name: value for name, value in fragment.items() if value}
            if not text:
                continue
            if text == thought and block.end == len(self._reasoning) and not block.rest:
                block.end += len(text.encode())
            else:
                block.rest += str(text).encode()

    @staticmethod
    def _continues(block: _Block, fragment: Json) -> bool:
        known = block.fields
        same = known["type"] == fragment.get("type") and known.get("index") == fragment.get("index")
        return same and not known.get("signature")  # a signature closes a block

    def _open(self, fragment: Json) -> _Block:
        here = len(self._reasoning)
        self._blocks.append(
            _Block(fragment, _TEXT_FIELDS.get(str(fragment.get("type"))), here, here, bytearray())
        )
        return self._blocks[-1]

    def blocks(self) -> list[Json]:
        return [
            block.fields
            | {block.text_field: (self._reasoning[block.start : block.end] + block.rest).decode()}
            if block.text_field
            else block.fields
            for block in self._blocks
        ]
