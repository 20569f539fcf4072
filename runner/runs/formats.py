"""The versions of what a run folder holds: lock, journal, sweep index and results.

The lists here describe released formats, and never change. docs/runs.md says how a format grows.
"""

FORMAT = 3

# Always hashed, in every format. Any other setting is hashed only when it is set.
SAMPLE_SETTINGS_1 = (
    *("model", "temperature", "top_p", "max_tokens", "seed", "thinking", "extra_body", "system", "prompt"),
    *("few_shot", "rules", "verify", "tools", "tool_mode", "max_turns"),
)
SCORE_SETTINGS_1 = (
    *("samples", "extract", "select", "passed_weight", "failed_weight", "early_stop", "stop_at"),
    "time_limit",
)
# A format-1 run's results.json is rebuilt with these fields alone, so that it still matches byte for byte.
# For the same reason it counts every copy of a problem, and gives an unfinished run its metrics.
RESULTS_FIELDS_1 = (
    *("format", "benchmark", "model", "rules", "rules_reason", "extract", "select", "complete", "total"),
    *("passed", "pass_rate", "bounds", "metrics", "withheld", "intervals", "outcomes"),
    *("right_after_reduction", "checks", "total_cost", "unpriced_requests", "unsettled_cost", "results"),
)


def written_by_newer(place: object, sign: object) -> str:
    return f"{place} was written by a newer release ({sign}); upgrade aimo-runner"
