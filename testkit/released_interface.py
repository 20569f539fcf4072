"""Reading what an installed `aimo` promises to keep: flags, settings, public names and JSON fields."""

import json
import re

# Run by the interpreter whose `runner` is to be described.
PUBLIC_NAMES = """
import inspect, json, runner

def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [f"**{p.name}" if p.kind is p.VAR_KEYWORD else p.name for p in found]

names = {name: [] for name in runner.__all__}
for name in runner.__all__:
    if inspect.isclass(owner := getattr(runner, name)):
        for method, function in inspect.getmembers(owner, inspect.isfunction):
            if method == "__init__" or not method.startswith("_"):
                names[f"{name}.{method}"] = parameters(function)
print(json.dumps(names))
"""


def flags_in(help_text):
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", help_text)))


def field_paths(value, prefix=""):
    """Such as `results[].samples[].outcome`, for every field of a JSON value."""
    if isinstance(value, list):
        return {path for item in value for path in field_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}".lstrip("."): item for key, item in value.items()}
    return set(paths).union(*(field_paths(item, path) for path, item in paths.items()))


def describe(output_of, docs, runs):
    """`output_of(program, *arguments)` runs the release's aimo or python. `runs` holds the runs it wrote."""
    commands = re.findall(r"^    ([a-z]+)\b", output_of("aimo", "--help").split("\nexample")[0], re.MULTILINE)
    comparison = output_of("aimo", "compare", runs / "finished", runs / "capped", "--json")
    return {
        "flags": {command: flags_in(output_of("aimo", command, "--help")) for command in commands},
        "settings": re.findall(
            r"--(?!no-|help)([a-z-]+)", " ".join(flags_in(output_of("aimo", "eval", "--help")))
        ),
        "names": json.loads(output_of("python", "-c", PUBLIC_NAMES)),
        "results": _documented((runs / "finished/results.json").read_text(), docs / "runs.md"),
        "comparison": _documented(comparison, docs / "sweeps.md"),
        "examples": re.findall(r"^```python\n(.*?)^```", (docs / "library.md").read_text(), re.M | re.S),
    }


def _documented(json_text, page):
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page.read_text()))))
    return sorted(
        path for path in field_paths(json.loads(json_text)) if set(re.findall(r"[a-z]\w*", path)) <= words
    )
