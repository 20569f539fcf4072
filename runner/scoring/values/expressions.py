"""The one parser of arithmetic and formulas: from tokens to a tree. It computes nothing."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from runner.core.records import MAX_ANSWER_DIGITS

_MAX_TOKENS = 160
_MAX_DEPTH = 40
_CLOSERS = {"(": ")", "{": "}", "[": "]", "\\lfloor": "\\rfloor", "\\lceil": "\\rceil", "|": "|"}
_BRACKETED = {"|": "Abs", "\\lfloor": "floor", "\\lceil": "ceiling"}
_CONSTANTS = {"\\pi": "pi", "e": "E", "i": "I"}
_CIRCULAR = ("sin", "cos", "tan", "cot", "sec", "csc")
FUNCTIONS = (
    {f"\\{name}": name for name in (*_CIRCULAR, "sinh", "cosh", "tanh", "exp", "log", "floor", "ceiling")}
    | {f"\\arc{name}": f"a{name}" for name in _CIRCULAR[:3]}
    | {"\\ln": "log", "\\lg": "log", "\\abs": "Abs", "\\ceil": "ceiling", "\\max": "Max", "\\min": "Min"}
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi chi psi omega "
    "Delta Theta Lambda Phi Omega"
)
_LETTERS = frozenset(f"\\{name}" for name in _GREEK.split())
_FACTORS = frozenset({"(", "\\binom", "\\sqrt"})
_MORE_FACTORS = frozenset({"{", "[", "\\lfloor", "\\lceil", "\\frac", "\\pi", *FUNCTIONS})
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: number for number, word in enumerate(_SMALL.split())} | {
    f"{tens}-{unit}".removesuffix("-zero"): 10 * high + low
    for high, tens in enumerate(_TENS.split(), start=2)
    for low, unit in enumerate(_SMALL.split()[:10])
}


class Node(NamedTuple):
    head: str  # an operator, or else sympy's name where it has one
    args: tuple["Tree", ...] = ()
    name: str = ""  # of a Symbol or a Word


Tree = Node | Fraction


def node(head: str, *args: Tree) -> Node:
    return Node(head, args)


def walk(tree: Tree) -> Iterator[Tree]:
    pending = [tree]
    while pending:
        yield (part := pending.pop())
        pending += part.args if isinstance(part, Node) else ()


def variables(tree: Tree) -> set[str]:
    return {part.name for part in walk(tree) if isinstance(part, Node) and part.head == "Symbol"}


def is_number(token: str) -> bool:
    return token.isascii() and token.replace(".", "", 1).isdigit()


def is_letter(token: str) -> bool:
    """Whether it is a Latin or Greek letter, with or without a subscript."""
    stem = token.partition("_")[0]
    return (len(stem) == 1 and stem.isascii() and stem.isalpha()) or stem in _LETTERS


def parse_expression(tokens: Sequence[str], *, plain: bool = False) -> Tree:
    """The tree of all the tokens, or ValueError. If `plain`, few things side by side are a product."""
    if len(tokens) > _MAX_TOKENS:
        raise ValueError
    return _Parser(tokens, plain).whole()


class _Parser:
    """Recursive descent."""

    def __init__(self, tokens: Sequence[str], plain: bool) -> None:
        self._ahead, self._plain = ["", *reversed(tokens)], plain
        self._open: list[str] = []
        self._last = ""
        self._in_angle = False

    def whole(self) -> Tree:
        tree = self._stacked()
        if self._ahead != [""]:
            raise ValueError
        return tree

    def _take(self, *wanted: str) -> str | None:
        if self._ahead[-1] not in wanted:
            return None
        self._last = self._ahead.pop()
        return self._last

    def _stacked(self) -> Tree:
        tree = self._sum()
        if self._take("\\bmod"):
            modulus = self._sum()
            if (
                not self._plain
                and isinstance(tree, Fraction)
                and isinstance(modulus, Fraction)
                and tree < modulus
            ):
                raise ValueError  # 1 mod 4 is a class of numbers, and not the number 1
            tree = node("Mod", tree, modulus)
        if self._take("\\choose"):
            return node("binomial", tree, self._sum())
        return node("/", tree, self._sum()) if self._take("\\over") else tree

    def _sum(self) -> Tree:
        tree = self._product()
        while sign := self._take("+", "-"):
            tree = node(sign, tree, self._product())
        return tree

    def _product(self) -> Tree:
        tree = self._signed()
        while True:
            if self._take("/") or (self._plain and self._take("\\over")):
                tree = node("/", tree, self._signed())
            elif self._take("*") or self._at_factor():
                tree = node("*", tree, self._signed())
            else:
                return tree

    def _at_factor(self) -> bool:
        token = self._ahead[-1]
        if token in _FACTORS or self._plain:
            return token in _FACTORS
        if is_number(token):
            return not is_number(self._last) and self._last != "°"
        return token in _MORE_FACTORS or is_letter(token) or (token == "|" and self._open[-1:] != ["|"])

    def _signed(self) -> Tree:
        if sign := self._take("+", "-"):
            return node("-", Fraction(0), self._signed()) if sign == "-" else self._signed()
        tree = self._atom()
        if self._take("!"):
            tree = node("factorial2" if self._take("!") else "factorial", tree)
        if self._take("°") and self._in_angle:  # anywhere else it is a unit
            return node("*", tree, node("/", node("pi"), Fraction(180)))
        return node("^", tree, self._signed()) if self._take("^") else tree

    def _atom(self) -> Tree:
        token = self._last = self._ahead.pop()
        if is_number(token) and len(token) <= MAX_ANSWER_DIGITS + 20:
            return Fraction(token)
        if token in _CLOSERS:
            return self._group(token)
        if token in ("\\frac", "\\binom"):
            return node("/" if token == "\\frac" else "binomial", self._argument(), self._argument())
        if token == "\\sqrt":
            degree = self._atom() if self._ahead[-1] == "[" else Fraction(2)
            return node("^", self._atom(), node("/", Fraction(1), degree))
        if token in FUNCTIONS:
            return self._call(token)
        if token in _CONSTANTS:
            return node(_CONSTANTS[token])
        if not is_letter(token) or (token == "f" and self._ahead[-1] == "("):
            raise ValueError
        return Node("Symbol", name=token.removeprefix("\\"))

    def _group(self, opener: str) -> Tree:
        (tree,) = self._members(opener)
        return node(_BRACKETED[opener], tree) if opener in _BRACKETED else tree

    def _members(self, opener: str) -> list[Tree]:
        if len(self._open) >= _MAX_DEPTH or opener not in _CLOSERS:
            raise ValueError
        self._open.append(opener)
        members = [self._stacked()]
        while self._take(","):
            members.append(self._stacked())
        if not self._take(_CLOSERS[self._open.pop()]):
            raise ValueError
        return members

    def _argument(self) -> Tree:
        """Without braces, LaTeX takes one digit: \\frac84 is 2."""
        token = self._ahead[-1]
        if len(token) > 1 and token.isdigit():
            self._ahead[-1:] = [token[1:], token[0]]
        return self._atom()

    def _call(self, function: str) -> Tree:
        head = FUNCTIONS[function]
        if head in ("Max", "Min"):
            return node(head, *self._members(self._ahead.pop()))
        base: Tree | None = Fraction(10) if function == "\\lg" else None
        if function == "\\log" and self._take("_"):
            base = self._atom() if self._ahead[-1] == "10" else self._argument()
        exponent = self._argument() if self._take("^") else None
        if exponent == node("-", Fraction(0), Fraction(1)):
            if head not in _CIRCULAR[:3]:
                raise ValueError
            head, exponent = f"a{head}", None
        tree = node(head, self._operand(is_angle=head in _CIRCULAR))
        tree = tree if base is None else node("/", tree, node("log", base))
        return tree if exponent is None else node("^", tree, exponent)

    def _operand(self, *, is_angle: bool) -> Tree:
        """A function takes a bracket, or else the factors up to the next function: \\sin 2x \\cos x."""
        outer, self._in_angle = self._in_angle, is_angle
        if self._ahead[-1] in ("(", "{", "["):
            tree = self._atom()
        else:
            tree = self._signed()
            while is_letter(self._ahead[-1]) or self._ahead[-1] == "\\pi":
                tree = node("*", tree, self._signed())
        self._in_angle = outer
        return tree
