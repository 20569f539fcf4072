"""Tool calls, in the Hermes style, for a ChatML model whose own template has none."""

import re

TOOL_TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\nYou may call these functions:\n<tools>\n' }}
{%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}{{ '</tools><|im_end|>\n' }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'tool' %}{{ '<|im_start|>user\n<tool_response>\n' + m.content + '\n</tool_response>' }}
{%- else %}{{ '<|im_start|>' + m.role + '\n' + (m.content or '') }}{% endif %}
{%- for call in m.tool_calls or [] %}{{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


def with_tool_calls(header: bytes) -> str | None:
    """A template for the model with this GGUF header, or None if it needs none or ours would not suit it."""
    field = re.search(rb"tokenizer\.chat_template\x08\0\0\0(.{8})", header, re.DOTALL)
    if field is None:
        return None
    own = header[field.end() : field.end() + int.from_bytes(field[1], "little")].decode(errors="replace")
    if "<|im_start|>" not in own or "tools" in own:
        return None
    # Requests without tools, as from other cells of a sweep, keep the model's own wording.
    return f"{{%- if tools %}}{TOOL_TEMPLATE}{{%- else %}}{own}{{%- endif %}}"
