"""Finds the answer that a reply commits to. Pure functions, linear in the reply's length."""

from runner.scoring.extraction.reading import (
    COUNTS_AS_GRADER,
    DOUBTFUL_RULES,
    GRADER_VERSION,
    answer_span,
    last_python_block,
    read_answer,
    without_reasoning,
)

__all__ = [
    "COUNTS_AS_GRADER",
    "DOUBTFUL_RULES",
    "GRADER_VERSION",
    "answer_span",
    "last_python_block",
    "read_answer",
    "without_reasoning",
]
