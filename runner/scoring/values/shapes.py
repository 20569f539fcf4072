"""The grammar around expressions: lists, sets, tuples, matrices, intervals, equations, names and words.

A text is read whole or not at all. All that is left out is a name in front and a unit behind.
"""

import itertools
import re
from collections.abc import Collection
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from runner.scoring.values import MAX_VALUE_CHARS
from runner.scoring.values.expressions import (
    Node,
    Tree,
    is_letter,
    is_number,
    node,
    parse_expression,
    variables,
)
from runner.scoring.values.leaves import (
    QUALIFIER,
    Tokens,
    expression_or_none,
    is_constant,
    is_quantity,
    is_unknown,
    is_variable,
    is_word,
    leaf,
    scalar,
    without_unit,
)
from runner.scoring.values.tokens import tokenize

UNORDERED = ("List", "FiniteSet")  # a list may hold a member twice
INTERVALS = ("[]", "[)", "(]", "()")
SET_OPERATIONS = ("Union", "Intersection", "Complement", "Conditions")
RELATIONS = ("Eq", "Lt", "Le")

_OPENERS = frozenset({"(", "[", "{", "\\{", "⟦", "\\langle", "\\lfloor", "\\lceil"})
_CLOSERS = frozenset({")", "]", "}", "\\}", "⟧", "\\rangle", "\\rfloor", "\\rceil"})
_ORDERS = ("<", "\\le", ">", "\\ge")
_OPERATIONS = {"\\cup": "Union", "\\cap": "Intersection", "\\setminus": "Complement"}
_REALS = node("()", node("-oo"), node("oo"))
_MOST_DEPTH = 12
_MOST_SIGNS = 3
_MOST_STEPS = 50_000  # tokens looked at, since each ± doubles them
_DECLARATION = re.compile(
    r"(?: ,)? (?:\( )?(?:(?:`for `(?:all|any|every|some)|\\forall)(?: `(?:real|positive|integers?|numbers?"
    r"|constant))* `?[a-zA-Z](?: \\in \\[A-Z](?: \^ (?:\+|\{ \+ \}))?)?"
    r"|(?:`where |`for |`with )?`?[a-zA-Z] (?:\\in \\[ZR]|`is (?:`?a |`an |a n |`any )?(?:`arbitrary )?"
    r"(?:`real )?`(?:constant|integer|number)))(?: \))?$"
)


class _Member(NamedTuple):
    tree: Tree
    name: str = ""  # the x of `x = 1` or `x > 1`
    is_condition: bool = False


@lru_cache(maxsize=2**10)
def parse(text: str) -> Tree | None:
    """The tree of the value that all of `text` denotes, or None."""
    if len(text) > MAX_VALUE_CHARS or not " ".join(text.split()).replace("\u200b", "").isprintable():
        return None
    try:
        tokens = tokenize(text)
        spaced = " ".join(tokens)
        declared = _DECLARATION.search(spaced)  # such as "for all x", after a formula
        formula = spaced[: declared.start()].split() if declared else []
        return _Grammar().whole(formula if any(map(is_letter, formula)) else tokens)
    except ValueError:
        return None


def as_tuple(text: str) -> Tree | None:
    """A bare list of numbers or formulas, taken in its order. None for anything else."""
    tree = parse(text)
    is_bare = isinstance(tree, Node) and tree.head == "List" and all(map(is_scalar, tree.args))
    return node("Tuple", *tree.args) if is_bare and isinstance(tree, Node) else None


def is_scalar(tree: Tree) -> bool:
    shapes = (*UNORDERED, *INTERVALS, *SET_OPERATIONS, *RELATIONS, "Tuple", "Ratio", "Word")
    return isinstance(tree, Fraction) or tree.head not in shapes


def _gathered(trees: list[Tree]) -> Tree:
    return trees[0] if len(trees) == 1 else node("FiniteSet", *trees)


def _is_unbounded(tree: Tree) -> bool:
    """Whether it can only be a set of reals, and no pair."""
    if not isinstance(tree, Node):
        return False
    return tree.head in (*SET_OPERATIONS, "[)", "(]") or not {node("oo"), node("-oo")}.isdisjoint(tree.args)


class _Grammar:
    """Splits at the loosest sign first. Raises ValueError on anything that is no value."""

    def __init__(self) -> None:
        self._steps = 0

    def _split(self, tokens: Tokens, signs: Collection[str]) -> tuple[list[Tokens], Tokens]:
        """The parts between the signs that are outside all brackets, and those signs."""
        self._steps += len(tokens)
        if self._steps > _MOST_STEPS:
            raise ValueError
        parts: list[Tokens] = [[]]
        found, depth = [], 0
        if not any(sign in tokens for sign in signs):
            return [tokens], []
        for token in tokens:
            depth += (token in _OPENERS) - (token in _CLOSERS)
            if depth == 0 and token in signs:
                parts.append([])
                found.append(token)
            else:
                parts[-1].append(token)
        return parts, found

    def whole(self, tokens: Tokens) -> Tree:
        depths = list(itertools.accumulate((token in _OPENERS) - (token in _CLOSERS) for token in tokens))
        if not depths or depths[-1] or min(depths) < 0 or max(depths) > _MOST_DEPTH:
            raise ValueError
        lead, copulas = self._split(tokens, ("`is", "`are", ":"))
        if len(copulas) == 1 and any(map(is_word, lead[0])) and self._is_label(lead[0]):
            tokens = lead[1][lead[1][:1] == [":"] :]
        return self._list(tokens)

    def _list(self, tokens: Tokens, *, is_set: bool = False) -> Tree:
        cases = [self._members(case) for case in self._split(tokens, ("`or", ";"))[0]]
        if len(cases) == 1 and not is_set:
            return self._joined(cases[0], "Conditions", "\\pm" not in tokens)
        members = []
        for case in cases:  # `x = 1, y = 2 or x = 3, y = 4`
            is_one = len({m.name for m in case if m.name}) > 1 or (len(case) > 1 and case[0].is_condition)
            name = case[0].name if all(m.name == case[0].name for m in case) else ""
            members += (
                [_Member(self._joined(case, "Conditions"), name, case[0].is_condition)] if is_one else case
            )
        if is_set and not any(member.is_condition for member in members):
            return node("FiniteSet", *(member.tree for member in members))
        return self._joined(members, "Union")

    def _members(self, tokens: Tokens) -> list[_Member]:
        parts, signs = self._split(tokens, (",", "`and"))
        if not all(parts):  # the comma of `1, 2, and 3` or of `1, 2, or 3`
            ends = zip(parts, ["", *signs], [*signs, "`and"], strict=True)
            parts = [part for part, before, after in ends if part or (before, after) != (",", "`and")]
        return [member for part in parts for member in self._statement(part)]

    def _joined(self, members: list[_Member], of_conditions: str, is_written_out: bool = False) -> Tree:
        trees = [member.tree for member in members]
        # Roots are numbered in any order.
        names = [re.sub(r"^(x|z|\\lambda)_\d$", r"\1", member.name) for member in members]
        if len(members) == 1 or (all(names) and set(names[-1].split("+")) == set(names[:-1]) != {names[-1]}):
            return trees[-1]  # as of `m = 3, n = 22, m + n = 25`
        words = [
            tree for tree in trees if isinstance(tree, Node) and tree.head == "Word" and tree.name != "..."
        ]
        if 0 < len(words) < len(trees) and not all(names):
            raise ValueError  # prose, such as `5 or more`
        if len(set(names)) == 1 and any(m.is_condition or _is_unbounded(m.tree) for m in members):
            return node(of_conditions if names[0] else "Union", *trees)
        if len(set(names) - {""}) < 2:
            return node("List" if is_written_out and not any(names) else "FiniteSet", *trees)
        runs = [(name, list(run)) for name, run in itertools.groupby(members, lambda member: member.name)]
        if "" in names or of_conditions == "Union" or len(dict(runs)) < len(runs):
            raise ValueError
        return node("Tuple", *(self._joined(dict(runs)[name], of_conditions) for name in sorted(dict(runs))))

    def _statement(self, tokens: Tokens) -> list[_Member]:
        if "\\approx" in tokens:
            exact, *_, rounded = self._split(tokens, ("\\approx",))[0]
            is_named = not exact or (self._is_label(exact) and "=" not in exact and "\\pi" not in exact)
            tokens = rounded if is_named and not is_constant(exact) else exact
        sides, signs = self._split(tokens, ("=", "\\in", "\\ne", *_ORDERS))
        if not signs:
            return [_Member(tree) for tree in self._terms(tokens)]
        name = "".join(sides[0])
        if set(signs) == {"="}:
            return self._equation(sides)
        if signs == ["\\in"] and self._is_label(sides[0]):
            tree = _gathered(self._terms(sides[1]))
            is_list = isinstance(tree, Node) and tree.head == "FiniteSet"
            return [_Member(tree, name, not is_list)]
        if signs == ["\\ne"] and is_variable(sides[0]):
            return [_Member(node("Complement", _REALS, _gathered(self._terms(sides[1]))), name, True)]
        return [self._inequality(sides, signs)]

    def _equation(self, sides: list[Tokens]) -> list[_Member]:
        *_, left, right = sides
        if not all(sides) or any(QUALIFIER.fullmatch(t) for side in sides[:-1] for t in side):
            raise ValueError
        name = "" if is_constant(sides[0]) else "".join(sides[0])
        if is_constant(left):
            # `1/3 = 0.33` is a third, and `125 = m + n` is 125.
            is_restated = any("." in token for token in right) or (is_quantity(right) and len(sides) == 2)
            right = left if is_restated else right
            if len(sides) == 2 and (formula := expression_or_none(right)) is not None and variables(formula):
                return [_Member(node("Eq", parse_expression(left), formula))]
        elif len(sides) == 2 and not self._names(left, right):
            return [_Member(node("Eq", parse_expression(left), parse_expression(right)))]
        return [_Member(tree, name) for tree in self._terms(right)]

    def _names(self, left: Tokens, right: Tokens) -> bool:
        """Whether the left of an equation only says what the right is the value of."""
        if is_variable(left):
            return left[0] not in right and not (left == ["x"] and "y" in right)
        is_call = is_letter(left[0]) and left[1:2] == ["("] and left[3:] == [")"]
        if is_call or expression_or_none(left) is None:
            return self._is_label(left)
        is_segment = all(token.isupper() for token in left)
        return is_segment or (is_quantity(left) and right != ["0"] and not any(map(is_unknown, right)))

    def _is_label(self, tokens: Tokens) -> bool:
        if not tokens or is_number(tokens[0]) or any(map(QUALIFIER.fullmatch, tokens)):
            return False
        return not self._split(tokens, (",", "=", "\\pm", "\\ne", "\\equiv", *_ORDERS))[1]

    def _inequality(self, sides: list[Tokens], signs: Tokens) -> _Member:
        if set(signs) <= {">", "\\ge"}:
            sides, signs = sides[::-1], ["<" if sign == ">" else "\\le" for sign in reversed(signs)]
        if not set(signs) <= {"<", "\\le"} or len(signs) > 2:
            raise ValueError
        if len(signs) == 1 and is_variable(sides[0]) and not any(map(is_unknown, sides[1])):
            sides, signs = [["-", "\\infty"], *sides], ["<", *signs]
        elif len(signs) == 1 and is_variable(sides[1]) and not any(map(is_unknown, sides[0])):
            sides, signs = [*sides, ["\\infty"]], [*signs, "<"]
        elif len(signs) == 1:
            relation = node("Lt" if signs == ["<"] else "Le", *map(parse_expression, sides))
            if not variables(relation):
                raise ValueError
            return _Member(relation)
        if not is_variable(sides[1]):
            raise ValueError
        brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
        return _Member(_interval(brackets, [scalar(sides[0]), scalar(sides[2])]), sides[1][0], True)

    def _terms(self, tokens: Tokens) -> list[Tree]:
        """One tree for each choice of signs. With a ∓ among them, they are all chosen together."""
        places = [place for place, token in enumerate(tokens) if token in ("\\pm", "\\mp")]
        if not places or "\\{" in tokens:
            return [self._term(tokens)]
        if "\\mp" in tokens:
            choices = [["+-"[(tokens[p] == "\\mp") ^ flip] for p in places] for flip in (False, True)]
        elif len(places) <= _MOST_SIGNS:
            choices = [list(signs) for signs in itertools.product("+-", repeat=len(places))]
        else:
            raise ValueError
        chosen = (dict(zip(places, signs, strict=True)) for signs in choices)
        return [self._term([signs.get(p, token) for p, token in enumerate(tokens)]) for signs in chosen]

    def _term(self, tokens: Tokens) -> Tree:
        tokens = ["\\setminus" if (a, b) == ("-", "\\{") else a for a, b in itertools.pairwise([*tokens, ""])]
        parts, signs = self._split(tokens, _OPERATIONS)
        if signs:
            if len(set(signs)) > 1 or (signs[0] == "\\setminus" and len(signs) > 1):
                raise ValueError
            return node(_OPERATIONS[signs[0]], *map(self._term, parts))
        if len(parts := self._split(tokens, (":",))[0]) > 1:
            return node("Ratio", *map(scalar, parts))
        if tokens in (["\\R"], ["\\emptyset"], ["\\{", "\\}"]):
            return _REALS if tokens == ["\\R"] else node("FiniteSet")
        if tokens[-1:] == ["⟧"] and "⟦" in tokens[1:] and tokens.count("⟦") == 1:
            factor = tokens[: tokens.index("⟦")]
            multiplier = Fraction(-1) if factor == ["-"] else parse_expression(factor)
            return _scaled(self._term(tokens[len(factor) :]), multiplier)
        tokens = without_unit(tokens)
        return self._bracketed(tokens) if _is_bracketed(tokens) else leaf(tokens)

    def _bracketed(self, tokens: Tokens) -> Tree:
        opener, inside, closer = tokens[0], tokens[1:-1], tokens[-1]
        if opener == "\\{":
            subject, bars = self._split(inside, ("|", ":"))
            if len(bars) == 1 and is_letter(inside[0]) and subject[0][1:] in ([], ["\\in", "\\R"]):
                return self._list(subject[1])
            return self._list(inside, is_set=True)
        if opener == "{" and closer == "}":
            return self._list(inside)
        rows = [self._split(row, (",",))[0] for row in self._split(inside, (";",))[0]]
        if len(rows) == len(rows[0]) == 1:
            is_shape = opener + closer in ("()", "[]", "⟦⟧") and _is_bracketed(inside)
            return self._term(inside) if is_shape else leaf(tokens)
        if len(rows) > 1 and len(rows[0]) > 1:
            return node("Tuple", *(node("Tuple", *map(self._term, row)) for row in rows))
        members = [self._term(cell) for row in rows for cell in row]
        if opener + closer in INTERVALS[:3] and len(members) == 2 and all(map(is_scalar, members)):
            return _interval(opener + closer, members) if len(rows) == 1 else node("Tuple", *members)
        if opener + closer not in ("()", "[]", "⟦⟧", "\\langle\\rangle"):
            raise ValueError
        # The rows of [[1, 2], [3, 4]] are no intervals.
        return node("Tuple", *(_as_row(member) if opener == "[" else member for member in members))


def _is_bracketed(tokens: Tokens) -> bool:
    depths = itertools.accumulate((token in _OPENERS) - (token in _CLOSERS) for token in tokens[:-1])
    return len(tokens) > 2 and tokens[-1] in _CLOSERS and all(depths)


def _as_row(tree: Tree) -> Tree:
    return node("Tuple", *tree.args) if isinstance(tree, Node) and tree.head == "[]" else tree


def _interval(brackets: str, ends: list[Tree]) -> Tree:
    if not all(map(is_scalar, ends)):
        raise ValueError
    return node(brackets, *ends)


def _scaled(tree: Tree, factor: Tree) -> Tree:
    if isinstance(tree, Node) and tree.head == "Tuple":
        return node("Tuple", *(_scaled(part, factor) for part in tree.args))
    if not is_scalar(tree) or tree in (node("oo"), node("-oo")):
        raise ValueError
    return node("*", factor, tree)
