"""A reference that can be committed: each cell's counts and signature, with no text, address or secret."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from runner.config.validate import model_path
from runner.core.errors import InputError
from runner.core.files import write_file
from runner.gate.history import Night
from runner.gate.looks import are_counts
from runner.runs.formats import FORMAT, read_stored
from runner.runs.identity import digest
from runner.runs.lock import Reference
from runner.runs.run import Run
from runner.runs.series import PLACE, Identity
from runner.scoring.behaviour import Replies, Signature

# Free text and JSON, which may hold a problem or a secret.
_HASHED = ("extra_body", "prompt", "system")
# A sweep's matrix puts these values into labels.
_TEXT_IN_LABEL = re.compile(r"(?s)\b(system|prompt|prompt_file|examples|serve|model)=(.*?)(?=, \w+=|\)$)")


class _Problem(Struct, frozen=True, omit_defaults=True):
    right: int
    of: int
    replies: Replies | None = None
    mark: int | None = None  # one reply's checksum, which a cache would repeat


class FiledCell(Struct, frozen=True, kw_only=True):
    label: str
    dataset: str
    score: float = 0.0  # for the reader; the counts decide
    settings: dict[str, Any]
    signature: Signature = field(default_factory=Signature)  # less its problems
    problems: dict[str, _Problem]  # by a hash of each one's text and gold answer

    @classmethod
    def of(cls, run: Run) -> "FiledCell | None":
        """None if the run has no fair score."""
        night, identity = Night.of(run), shareable(Identity.of(run.lock, run.distinct))
        if not night.right:
            return None
        signature = night.signature or Signature()
        return cls(
            label=identity.name[0],
            dataset=identity.name[1],
            score=round(night.counts.score, 4),
            settings=dict(sorted(identity.shape.items())),
            signature=structs.replace(signature, problems={}),
            problems={
                key: _Problem(right, taken, signature.problems.get(key), night.marks.get(key))
                for key, right, taken in zip(identity.problems, night.right, night.taken, strict=True)
            },
        )

    @property
    def identity(self) -> Identity:
        return Identity(self.settings, (self.label, self.dataset), tuple(self.problems))

    def reference(self, words: str) -> Reference:
        problems = self.problems.items()
        return Reference(
            words,
            {key: (one.right, one.of) for key, one in problems},
            by_vote=self.identity.stops_early,
            marks={key: one.mark for key, one in problems if one.mark is not None},
            signature=structs.replace(
                self.signature, problems={k: p.replies for k, p in problems if p.replies}
            ),
        )


class _File(Struct, frozen=True):
    format: int
    references: tuple[FiledCell, ...]


def shareable(identity: Identity) -> Identity:
    """A cell as a reference file knows it: at no address, with no path, and with its free text hashed."""
    shape, label = {name: v for name, v in identity.shape.items() if name not in PLACE}, identity.name[0]
    label = _TEXT_IN_LABEL.sub(lambda found: f"{found[1]}=#{digest(found[2])[:6]}", label)
    model = shape.get("model") or ""
    prefix, _, rest = model.partition("/")
    if model_path(model) or rest.startswith(("/", "~", ".")):
        shape["model"] = f"{prefix}/{Path(rest).name}"
        label = label.replace(model, shape["model"])
    shape |= {name: f"#{digest(shape[name])[:12]}" for name in _HASHED if name in shape}
    return Identity(shape, (label, identity.name[1]), identity.problems)


def write_references(path: Path, cells: Sequence[FiledCell]) -> None:
    ordered = sorted(cells, key=lambda cell: (cell.label, cell.dataset, cell.identity.setup))
    for one, other in pairwise(ordered):
        if one.identity == other.identity:
            raise InputError(
                f"several cells of {one.label} on {one.dataset} differ only in their addresses, which the "
                "file does not keep. Name one cell's folder, or give each a label and sweep again"
            )
    write_file(path, [*_laid_out(msgspec.to_builtins(_File(FORMAT, tuple(ordered)))), b"\n"])


def _laid_out(value: Any, depth: int = 0) -> Iterator[bytes]:
    """JSON with a line for each setting and each problem, so that a diff shows what moved."""
    if depth == 4 or not (value and isinstance(value, dict | list | tuple)):
        yield msgspec.json.format(msgspec.json.encode(value), indent=0)
        return
    is_table = isinstance(value, dict)
    yield b"{" if is_table else b"["
    for place, item in enumerate(value):
        yield (b",\n" if place else b"\n") + b"  " * (depth + 1)
        if is_table:
            yield msgspec.json.encode(item) + b": "
        yield from _laid_out(value[item] if is_table else item, depth + 1)
    yield b"\n" + b"  " * depth + (b"}" if is_table else b"]")


def read_references(path: Path) -> Sequence[FiledCell]:
    try:
        cells = read_stored(path, _File).references
    except InputError as error:
        raise InputError(
            f"{error}. A reference file is what `aimo accept RUN --output FILE` writes"
        ) from None
    for cell in cells:
        for key, problem in cell.problems.items():
            if not are_counts([(problem.right, problem.of)]):
                raise InputError(
                    f"{path} is damaged: problem {key:.40} has {problem.right} right of {problem.of}"
                )
    return cells
