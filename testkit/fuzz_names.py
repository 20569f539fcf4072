"""The fuzz targets' names. A fuzzer must import the targets itself, to see their coverage."""

from testkit.loopback.delivery import FORMATS

TEXT_TARGETS = ("extraction", "cap-refusal", "maths", "gold", "value")
TARGETS = [
    *(f"{name}-{form}" for name in FORMATS for form in ("whole", "stream")),
    *TEXT_TARGETS,
    *("journal", "index", "sweep", "viewer"),
    *(f"stored-{name}" for name in ("lock", "journal", "gate", "history")),
    *(f"import-{name}" for name in ("inspect", "archive", "lm-eval", "evalscope", "gpt-oss", "jsonl", "csv")),
]
