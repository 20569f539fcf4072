"""The datasets that have a name, at the addresses of inspect_evals, lighteval, NeMo-Skills and sieval."""

from types import MappingProxyType

from msgspec import Struct

from runner.core.records import Rules


class NamedDataset(Struct, frozen=True):
    repository: str
    split: str | None  # None leaves it to the usual choice
    rules: Rules
    rows: int | None = None  # None here and below is "not known"
    revision: str | None = None
    problem_column: str | None = "problem"
    answer_column: str | None = "answer"

    def address(self, revision: str | None = None) -> str:
        revision = revision or self.revision
        at, split = f"@{revision}" if revision else "", f":{self.split}" if self.split else ""
        return f"hf:{self.repository}{at}{split}"


# Published AIME scores take no remainder, hence "exact".
CATALOGUE = MappingProxyType(
    {
        "aime24": NamedDataset(
            "Maxwell-Jia/AIME_2024",
            "train",
            "exact",
            30,
            "8d88b2876a82a080e2f172cc9b25d0d9d2cb4792",
            problem_column="Problem",
            answer_column="Answer",
        ),
        "aime25": NamedDataset(
            "math-ai/aime25", "test", "exact", 30, "563bb8404243c5f09de6ec262f2db674fe5bce9b"
        ),
        "aime26": NamedDataset(
            "math-ai/aime26", "test", "exact", 30, "79037aebdb6580008fb960d17cb21fd3099083e3"
        ),
        "aimo1": NamedDataset("lighteval/aimo_progress_prize_1", "train", "mod1000"),
        "aimo-validation-aime": NamedDataset("AI-MO/aimo-validation-aime", "train", "exact", 90),
        "beyond-aime": NamedDataset(
            "ByteDance-Seed/BeyondAIME", "test", "exact", problem_column=None, answer_column=None
        ),
        "hmmt-feb25": NamedDataset(
            "MathArena/hmmt_feb_2025", "train", "value", 30, "6fdc4277120810ff75aa22d2d5489b91f7a262a1"
        ),
        "hmmt-nov25": NamedDataset(
            "MathArena/hmmt_nov_2025", None, "value", 30, "118dbfb45c4c9467c672268ed55166642897aa46"
        ),
        "hmmt-feb26": NamedDataset(
            "MathArena/hmmt_feb_2026", "train", "value", 33, "02fba4f74d8e68e73e66a02d540fd979c05c274c"
        ),
        "brumo25": NamedDataset(
            "MathArena/brumo_2025", "train", "value", 30, "6de9bc0987f5710c6376ee980e1483dbeb55cfda"
        ),
        "cmimc25": NamedDataset(
            "MathArena/cmimc_2025", None, "value", 40, "8f27517ce4ad1d05e023c0e7eca4344754ba2a04"
        ),
        "math500": NamedDataset(
            "HuggingFaceH4/MATH-500", "test", "value", 500, "6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be"
        ),
    }
)


def named_dataset(source: str) -> NamedDataset | None:
    """What a name such as aime25 or aime25@REVISION stands for. The caller lets a file of that name win."""
    return CATALOGUE.get(source.partition("@")[0].lower())
