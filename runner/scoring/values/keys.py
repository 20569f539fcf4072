"""The canonical key of a parsed value. Equal values have equal keys, and nothing else is compared."""

import hashlib
from contextlib import suppress
from fractions import Fraction

from runner.scoring.values import Key, reals
from runner.scoring.values.expressions import Node, Tree, node, variables
from runner.scoring.values.numeric import POINTS, Calculator, OverBudget, Scalar
from runner.scoring.values.shapes import INTERVALS, RELATIONS, SET_OPERATIONS, UNORDERED

_FEWEST_POINTS = 3  # at which a formula must have a value, for those values to identify it
_REFERENCE = POINTS - 1

# What a value is at one point: a number, or a kind and its parts.
Form = Scalar | tuple[object, ...]


def key_of(tree: Tree) -> Key | None:
    """None for a constant with no value, such as 1/0."""
    try:
        form = _formula(tree) if variables(tree) else _form(tree, Calculator())
    except (OverflowError, OverBudget):
        form = _as_written(tree, Calculator())
    except ArithmeticError:
        return None
    if isinstance(form, Scalar) and isinstance(form.key, int):
        return form.key
    return "=" + hashlib.sha256(_text(form).encode()).hexdigest()[:32]


def _text(form: object) -> str:
    if isinstance(form, Scalar):
        return f"{form.key:x}" if isinstance(form.key, int) else form.key
    return f"({','.join(map(_text, form))})" if isinstance(form, tuple) else f"<{form}>"


def _formula(tree: Tree) -> Form:
    calculator = Calculator()
    forms: list[Form | None] = []
    for calculator.point in range(POINTS):
        try:
            forms.append(_form(tree, calculator))
        except ArithmeticError:
            forms.append(None)
    if len(forms) - forms.count(None) < _FEWEST_POINTS:
        raise OverflowError
    # |n - 1000| is 1000 - n at every point, and must not be taken for it.
    if any(len(sides) == 1 and variables(part) for part, sides in calculator.sides.items()):
        return _as_written(tree, Calculator())
    if forms[0] is not None and len(set(map(_text, forms))) == 1 and not calculator.steps:
        return forms[0]
    return (
        "formula",
        *forms,
        *(f"{step.numerator:x}/{step.denominator:x}" for step in sorted(calculator.steps)),
    )


def _as_written(tree: Tree, calculator: Calculator) -> Form:
    """For what is too large to work out. It equals only what has its shape, in any order of terms."""
    if isinstance(tree, Fraction):
        return calculator.canonical(tree)
    parts = [_as_written(part, calculator) for part in tree.args]
    integers = [
        Fraction(part.key) for part in parts if isinstance(part, Scalar) and isinstance(part.key, int)
    ]
    if tree.head in ("+", "-", "*", "^") and len(integers) == 2:
        with suppress(ArithmeticError, OverBudget):
            return calculator.scalar(node(tree.head, *integers))
    is_unordered = tree.head in ("+", "*", *UNORDERED)
    return (f"written {tree.head} {tree.name}", *(sorted(parts, key=_text) if is_unordered else parts))


def _form(tree: Tree, calculator: Calculator, *, is_member: bool = False) -> Form:
    if isinstance(tree, Fraction):
        return calculator.canonical(tree)
    head = tree.head
    if head in ("oo", "-oo"):
        return reals.INFINITY if head == "oo" else reals.MINUS_INFINITY
    if head == "Word":
        return ("word", tree.name)
    if head in RELATIONS:
        return _relation(tree, calculator)
    if head in SET_OPERATIONS:
        return _of_stretches(_stretches(tree, calculator))
    if head not in (*UNORDERED, *INTERVALS, "Tuple", "Ratio"):
        return calculator.scalar(tree)
    parts = [_form(part, calculator, is_member=True) for part in tree.args]
    if head in UNORDERED:
        texts = {_text(part): part for part in parts}
        members = sorted(parts if head == "List" else texts.values(), key=_text)
        is_bare = len(members) == 1 and not is_member and members[0][0] != "set"  # {3} is 3
        return members[0] if is_bare else ("set", *members)
    if head in INTERVALS:
        low, high = parts
        assert isinstance(low, Scalar) and isinstance(high, Scalar)
        if head == "[]" and calculator.point is None and not low.size < high.size:
            return ("()", low, high)  # no interval, so a vector
        return _of_stretch(reals.stretch(low, high, head))
    return ("()" if head == "Tuple" else head, *parts)  # nothing tells a pair from an open interval


def _of_stretch(stretch: reals.Stretch) -> Form:
    (low, is_open), (high, is_closed) = stretch
    return (("(" if is_open else "[") + ("]" if is_closed else ")"), low, high)


def _of_stretches(stretches: list[reals.Stretch]) -> Form:
    if all(start[0] == end[0] for start, end in stretches):
        points = sorted((start[0] for start, _ in stretches), key=_text)
        return points[0] if len(points) == 1 else ("set", *points)
    return _of_stretch(stretches[0]) if len(stretches) == 1 else ("union", *map(_of_stretch, stretches))


def _stretches(tree: Tree, calculator: Calculator) -> list[reals.Stretch]:
    head, args = (tree.head, tree.args) if isinstance(tree, Node) else ("", ())
    if head in (*SET_OPERATIONS, *UNORDERED):
        sets = [_stretches(part, calculator) for part in args]
        if head == "Complement":
            return reals.intersection([sets[0], reals.complement(sets[1])])
        # `x > 0, x < 1` gives conditions that hold together; `x < 0, x > 1` gives cases.
        common = reals.intersection(sets) if head in ("Intersection", "Conditions") else []
        return common if common or head == "Intersection" else reals.union(s for each in sets for s in each)
    is_interval = head in INTERVALS or (head == "Tuple" and len(args) == 2)
    low, high = (_form(end, calculator) for end in (args if is_interval else (tree, tree)))
    if not (isinstance(low, Scalar) and isinstance(high, Scalar)):
        raise ArithmeticError
    return [reals.stretch(low, high, head if head in INTERVALS else "()" if is_interval else "[]")]


def _relation(tree: Node, calculator: Calculator) -> Form:
    """An equation or inequality in a form that moving terms and scaling leave alone."""
    gap, point = node("-", *tree.args), calculator.point
    subject = next((name for name in "zy" if name in variables(gap)), None)

    def at(where: int | None, **given: int) -> object:
        calculator.point = where
        try:
            return calculator.number(gap, {name: Fraction(value) for name, value in given.items()})
        finally:
            calculator.point = point

    apply, canonical = calculator.apply, calculator.canonical
    here, scale = at(point), at(_REFERENCE)
    if tree.head == "Eq" and not here and not scale:
        return _form(tree.args[1], calculator)  # one value, written in two ways
    if tree.head == "Eq" and subject:
        # A graph, such as 2x - y + 4 = 0, is what it makes of y.
        one, two = (at(point, **{subject: value}) for value in (1, 2))
        slope = apply("-", two, one)
        elsewhere = apply("-", at(_REFERENCE - 1, **{subject: 6}), at(_REFERENCE - 1, **{subject: 5}))
        if slope and canonical(slope) == canonical(elsewhere):
            return canonical(apply("-", Fraction(1), apply("/", one, slope)))
    return (tree.head, canonical(apply("/", here, scale if tree.head == "Eq" else apply("Abs", scale))))
