"""Rewrite the table of settings in docs/settings.md from `Settings`.

python -m tools.settings_table
"""

import re
from collections.abc import Iterator

from runner.config.settings import DEFAULTS
from runner.config.validate import choices_of, description_of, field_types
from testkit.commands import ROOT

PAGE = ROOT / "docs" / "settings.md"
_HEAD = "| Setting | Meaning |\n|---|---|\n"


def with_current_table(page: str) -> str:
    """The page's text, with its table of settings made anew."""
    before, _, rest = page.partition(_HEAD)
    return before + _HEAD + "".join(_rows()) + re.sub(r"\A(?:\|.*\n)*", "", rest)


def _rows() -> Iterator[str]:
    for name in field_types():
        meaning = description_of(name)
        if name != "tools" and (choices := choices_of(name)):
            meaning += f": {', '.join(choices)}"
        yield f"| `{name}` | {meaning}{_default(getattr(DEFAULTS, name))} |\n"


def _default(value: object) -> str:
    if not value:
        return ""
    shown = "true" if value is True else f"{value:g}" if isinstance(value, float) else value
    return f" (`{shown}`)"


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text()))
