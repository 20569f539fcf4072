"""The smallest parts of a value: a number or a formula with its unit, a word, or a name."""

import re
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

from runner.scoring.values.expressions import (
    NUMBER_WORDS,
    Node,
    Tree,
    is_letter,
    is_number,
    node,
    parse_expression,
    variables,
)
from runner.scoring.values.tokens import WORD

_UNIT_LETTERS = "mgshLNJVWKCF"
# Words that make what they stand beside mean something else, so that they are no unit and no name.
QUALIFIER = re.compile(
    r"(?i)`(?:and|n?or|not?|but|except|if|iff|when(?:ever)?|where|unless|otherwise|for|all|any|every|some|only"
    r"|is|are|with|such|than|more|less|fewer|least|most|greater|larger|smaller|above|below|(?:on|up)wards?|to"
    r"|through|at|exclu\w+|about|around|approx\w*|roughly|maybe|odd|even|twice|lakhs?|crores?"
    r"|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)th"
    r"|plus|minus|negative|over|mod\w*|root|cubed|factorial|choose|half|halves|thirds?|quarters?|\w+ths"
    r"|dozens?|[a-z]+illions?|hundreds|thousands|pi|[ap]m|bc|etc|\.\.\.|.*[万千亿百倍之到至以不].*)"
)

Tokens = list[str]


def is_word(token: str) -> bool:
    return token.startswith(WORD)


def expression_or_none(tokens: Tokens) -> Tree | None:
    with suppress(ValueError):
        return parse_expression(tokens)
    return None


def is_unknown(token: str) -> bool:
    return is_letter(token) and token not in ("e", "i")


def is_variable(tokens: Tokens) -> bool:
    return len(tokens) == 1 and is_letter(tokens[0])


def is_constant(tokens: Tokens) -> bool:
    return (
        not any(map(is_unknown, tokens))
        and not is_variable(tokens)
        and expression_or_none(tokens) is not None
    )


def is_quantity(tokens: Tokens) -> bool:
    """Whether it is the kind of thing that a problem asks for, such as m + n or sin θ, and no curve."""
    if is_variable(tokens):
        return True
    if not any(map(is_unknown, tokens)) or not {"x", "y", "z", "^", "-"}.isdisjoint(tokens):
        return False
    is_plain = "+" not in tokens or all(token == "+" or is_letter(token) for token in tokens)
    return is_plain and not is_unsolved(tokens, equals_zero=False)


def is_unsolved(side: Tokens, *, equals_zero: bool, is_asserted: bool = False) -> bool:
    """Whether setting this side equal to a number makes an equation, and does not name that number.

    `2n = 4` and `2x - y + 4 = 0` are equations. `m + n = 4`, `100a + b = 4` and `s^2 = 4` give what
    a problem asks for. So does `2n = 4` if it `is_asserted`, as in "the total is 2n = 4".
    """
    # In P(3), 5C2 and 3x4 the letter is no unknown.
    is_applied = any(is_letter(a) and (is_number(b) or b in ("(", "[")) for a, b in pairwise(side))
    if is_applied or (tree := expression_or_none(side)) is None or not variables(tree):
        return False
    terms = _operands(tree, "+", "-")
    if equals_zero and terms[1:] and not all(isinstance(t, Node) and t.head == "Symbol" for t in terms):
        return True
    if is_asserted:
        return False
    parts = terms if terms[1:] or len(variables(tree)) > 1 else _operands(tree, "*", "/")
    is_exponent = isinstance(tree, Node) and tree.head == "^" and isinstance(tree.args[0], Fraction)
    return is_exponent or any(isinstance(part, Fraction) for part in parts)


def _operands(tree: Tree, *heads: str) -> list[Tree]:
    """The terms of a sum, or the factors of a product."""
    if isinstance(tree, Node) and tree.head in heads:
        return [operand for part in tree.args for operand in _operands(part, *heads)]
    return [tree]


def without_unit(tokens: Tokens) -> Tokens:
    """As in `12 \\text{ cm}^2`, `3 miles per hour` and `9 (apples)`."""
    start = next((place for place, token in enumerate(tokens) if is_word(token)), 0)
    start -= start > 0 and tokens[start - 1] == "("
    unit = re.sub(r"(?<=/ )[hs]$", r"`\g<0>", " ".join(tokens[start:]))  # the h of km/h is no unknown
    words = [token for token in tokens[start:] if is_word(token)]
    is_unit = re.fullmatch(r"(\( )?(?:`\w+ ?(?:\^ (?:[23]|\{ [23] \}) ?)?(?:[./] ?)?){1,5}+(?(1)\))", unit)
    is_unit = is_unit if start and words[0] != "`squared" else None
    return tokens[:start] if is_unit and all(map(_may_be_unit, words)) else tokens


def _may_be_unit(word: str) -> bool:
    if len(word) == 2 and word.isascii():
        return word[1] in _UNIT_LETTERS
    return not QUALIFIER.fullmatch(word) and word[1:].lower() not in NUMBER_WORDS


def scalar(tokens: Tokens) -> Tree:
    if tokens in (["\\infty"], ["+", "\\infty"], ["-", "\\infty"]):
        return node("-oo" if tokens[0] == "-" else "oo")
    return parse_expression([t[1] if len(t) == 2 and is_word(t) else t for t in without_unit(tokens)])


def leaf(tokens: Tokens) -> Tree:
    words = [token for token in tokens if token != "-"] if tokens[1:2] == ["-"] else tokens
    are_words = 1 <= len(words) <= 2 and all(map(is_word, words))
    if not are_words or (len(tokens[0]) == 2 and tokens[0].isascii()):  # \text{C} is the letter
        return scalar(tokens)
    name = " ".join(word[1:].casefold() for word in words)
    number = NUMBER_WORDS.get(name.replace(" ", "-"))
    return Node("Word", name=name) if number is None else Fraction(number)
