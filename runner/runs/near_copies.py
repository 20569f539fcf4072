"""Recognises one problem in two copies of a contest that differ in markup, diagrams or a few words."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import product
from typing import Literal, NamedTuple

from runner.core.latex_escapes import with_latex_restored

Difference = Literal["words", "diagrams", "instructions", "markup"]

# Only this much of a text is compared by its parts. The rest has to be equal.
_LONGEST = 20_000
# With less beside it, a diagram is the problem.
_SHORTEST_WITHOUT_DIAGRAM = 100
_FEWEST_WORDS = 8
_WORDS_OF_AN_EDIT = 3
_MOST_COMPARED = 400
_DIAGRAM = re.compile(
    r"\[asy\].*?(?:\[/asy\]|\Z)|\\begin\{(asy|tikzpicture)\}.*?(?:\\end\{\1\}|\Z)"
    r"|\\includegraphics[^{}]{0,99}\{[^{}]*\}|!\[[^\[\]]*\]\([^()]*\)|<img\b[^<>]*>",
    re.DOTALL,
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[.?]\$)\s+|\n")
_INSTRUCTION = re.compile(
    r"(?i)(?:please |remember to |let's )?(?:reason|think|solve|put|give|write|output|return|the last line)\b"
    r".{0,99}(?:step.by.step|\bbox|following (?:math )?problem"
    r"|your (?:final )?(?:answer|response)\b.{0,40}(?:\bform|\bline\b|\btags?\b|\ban integer|answer:))"
)
_HEADING = re.compile(r"\A\W*(?:problem|question) ?\d{0,3}[.:]", re.IGNORECASE)
_MARKUP = re.compile(
    r"\\(?:(?:begin|end)\{[a-z*]+\}(?:\{[lcr| ]+\})?|[^a-zA-Z]"
    r"|(?:left|right|[bB]ig+[lr]?|text[a-z]*|math[a-z]+|emph|operatorname|displaystyle|q?quad|item|hline|n)\b)"
    r"|</[a-z]{1,6}>|(?<!\w)<[a-z]{1,6}>|<(?:br ?/?|su[bp])>|(?<![\w)])\*\*|\*\*(?![\w(])"
)
_THOUSANDS = re.compile(r"(?<=\d)(?:,|\{,\}|,\\!)(?=\d{3}\b)")
# Braces are markup, unless they hold the terms of a sum together.
_GROUPED_SUM = re.compile(r"(?:(?<=[\^}])|(?<=frac)|(?<=sqrt))\{([^{}][^{}+-]*+[-+][^{}]++)\}")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹]+")
_TOKEN = re.compile(
    r"\d+(?:\.\d+)?|[a-z]+|[^\W\d_]+|\.\.\.|(?<=\b[a-z])'(?![a-z])|[-+*/=<>^!|()%±×÷·\u2200-\u230b]"
)
_HYPHEN = re.compile(r"(?<=[a-z]{3})-(?=[a-z]{3})")
_NUMBER = re.compile(r"(?<![\d_])(?<!_\{)\d+(?:\.\d+)?")
_SPELLINGS = {
    spelling: usual
    for usual, spellings in {
        "frac": "dfrac tfrac",
        "binom": "dbinom tbinom",
        "sqrt": "√",
        "arc": "widehat wideparen overarc overparen",
        "overline": "bar",
        "mod": "bmod pmod modulo",
        "phi": "varphi",
        "epsilon": "varepsilon",
        "...": "dots ldots cdots ⋯",
        "*": "cdot times × · ⋅",
        "≤": "le leq leqslant",
        "≥": "ge geq geqslant",
        "≠": "ne neq",
        "in": "∈",
        "angle": "∠",
        "infty": "∞",
        "pm": "±",
        "div": "÷",
        "cup": "∪",
        "cap": "∩",
        "lfloor": "⌊",
        "rfloor": "⌋",
        "lceil": "⌈",
        "rceil": "⌉",
        "perp": "⊥",
        "parallel": "∥",
        "find": "compute determine calculate",
        "greatest": "largest maximum",
        "least": "smallest minimum",
        "": "the an that",
    }.items()
    for spelling in spellings.split()
}
# To change one of these is to ask something else.
_PIVOTAL = re.compile(r"greatest|least|sum|product|odd|even|area|perimeter|sin|cos|tan|log|sqrt")
_FILLER = re.compile(
    r"and|are|has|have|can|for|with|while|where|then|such|each|every|any|all|suppose|shown|figure|below"
)
_ENDING = re.compile(r"(?<=\w{4})(?:ing|e[sd]?)$|(?<=\w{3})s$")
_SHORT_NUMBERS = ("one", "two", "six", "ten")
_OPERATORS = frozenset("+-/^!%'")


class Gist(NamedTuple):
    """What a problem says, apart from how it is set."""

    tokens: tuple[str, ...]
    facts: frozenset[str]  # its numbers and pivotal words
    diagram: str
    instructions: str

    @classmethod
    def of(cls, whole: str) -> "Gist":
        text = with_latex_restored(whole[:_LONGEST])
        diagram = " ".join(found[0] for found in _DIAGRAM.finditer(text))
        if diagram and len(bare := _DIAGRAM.sub(" ", text)) >= _SHORTEST_WITHOUT_DIAGRAM:
            text = bare
        sentences = _SENTENCE_END.split(_HEADING.sub("", text).strip())
        instructions = [one for one in sentences if _INSTRUCTION.match(one) and not _NUMBER.search(one)]
        text = " ".join(one for one in sentences if one not in instructions)
        text = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"^\g<0>", text)).replace("\\%", "%")
        text = _MARKUP.sub(" ", _GROUPED_SUM.sub(r"{(\1)}", _THOUSANDS.sub("", text))).lower()
        text = _HYPHEN.sub(" ", text).replace("−", "-")
        spelt = (_SPELLINGS.get(token, token) for token in _TOKEN.findall(text))
        tokens = tuple(filter(None, (*spelt, whole[_LONGEST:])))
        # A 1 comes and goes with the wording, as in "gcd(m, n) = 1".
        facts = frozenset(
            {*_NUMBER.findall(text), *filter(_PIVOTAL.fullmatch, tokens), whole[_LONGEST:]} - {"1"}
        )
        return cls(tokens, facts, "".join(diagram.split()), " ".join(instructions))

    def difference(self, other: "Gist") -> Difference:
        """The weightiest way in which two copies differ."""
        if self.tokens != other.tokens:
            return "words"
        if self.diagram != other.diagram:
            return "diagrams"
        return "instructions" if self.instructions != other.instructions else "markup"


# Problems by their places, each with its gold answers.
Unpaired = Mapping[int, tuple[Hashable, Gist]]


def set_alike(ours: Unpaired, theirs: Unpaired) -> dict[int, int]:
    """Our place for each of theirs with the same gold, words and mathematics."""
    groups = _grouped(ours, theirs, lambda wording: wording.tokens)
    return {other[0]: own[0] for own, other in groups if len(own) == len(other) == 1}


def reworded(ours: Unpaired, theirs: Unpaired) -> dict[int, int]:
    """Our place for each of theirs with the same gold and facts and most words, where it has no rival."""
    pairs: dict[int, int] = {}
    for own, other in _grouped(ours, theirs, lambda wording: wording.facts):
        if len(own) * len(other) <= _MOST_COMPARED:
            close = [(a, b) for a, b in product(own, other) if _are_close(ours[a][1], theirs[b][1])]
            pairs |= {b: a for a, b in close if sum(a == c or b == d for c, d in close) == 1}
    return pairs


def _grouped(
    ours: Unpaired, theirs: Unpaired, key: Callable[[Gist], Hashable]
) -> Iterator[tuple[list[int], list[int]]]:
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, problems in enumerate((ours, theirs)):
        for place, (golds, wording) in problems.items():
            groups[golds, key(wording)][side].append(place)
    return iter(groups.values())


def _are_close(one: Gist, other: Gist) -> bool:
    fewer, more = sorted((_words(one), _words(other)), key=len)
    # Who only rewords a problem changes several words. One alone may make another problem of it.
    if len(changed := fewer ^ more) <= _WORDS_OF_AN_EDIT and (
        "not" in changed or _swaps(one, other, changed)
    ):
        return False
    common = len(fewer & more)
    is_near = len(fewer) >= _FEWEST_WORDS and common >= 0.8 * len(fewer) and common >= 0.5 * len(more)
    return is_near and not _edits_mathematics(one.tokens, other.tokens)


def _swaps(one: Gist, other: Gist, words: set[str]) -> bool:
    """Whether one of these words stands in another's place. A short one is as likely a slip."""

    def placed(tokens: tuple[str, ...]) -> set[tuple[str, str]]:
        return {
            (before, after)
            for before, token, after in zip(("", *tokens), tokens, (*tokens[1:], ""), strict=False)
            if _ENDING.sub("", token) in words and (len(token) > 3 or token in _SHORT_NUMBERS)
        }

    return not placed(one.tokens).isdisjoint(placed(other.tokens))


def _edits_mathematics(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Whether a sign, a number or a variable stands in another's place, or a term was added."""
    if len(ours) == len(theirs):
        changed = [a + b for a, b in zip(ours, theirs, strict=True) if a != b]
        return len(changed) < 5 and not all(pair.isalpha() and len(pair) > 4 for pair in changed)
    fewer, more = sorted((Counter(ours), Counter(theirs)), key=Counter.total)
    return fewer <= more and len(added := more - fewer) < 5 and not _OPERATORS.isdisjoint(added)


def _words(wording: Gist) -> set[str]:
    words = (token for token in set(wording.tokens) if len(token) > 2 and token.isalpha())
    return {_ENDING.sub("", word) for word in words if not _FILLER.fullmatch(word)}
