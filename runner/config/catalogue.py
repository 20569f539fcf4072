"""The datasets that have a name. The addresses are those of inspect_evals, lighteval and NeMo-Skills."""

from types import MappingProxyType

from msgspec import Struct

from runner.core.records import Rules


class NamedDataset(Struct, frozen=True):
    repository: str
    split: str
    rules: Rules
    rows: int | None = None  # None here and below is "not known"
    revision: str | None = None
    problem_column: str | None = "problem"
    answer_column: str | None = "answer"

    def address(self, revision: str | None = None) -> str:
        revision = revision or self.revision
        return f"hf:{self.repository}{f'@{revision}' if revision else ''}:{self.split}"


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
    }
)


def named_dataset(source: str) -> NamedDataset | None:
    """What a name such as aime25 or aime25@REVISION stands for. The caller lets a file of that name win."""
    return CATALOGUE.get(source.partition("@")[0].lower())
