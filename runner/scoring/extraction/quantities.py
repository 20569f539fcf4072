"""The numbers in one sentence, and which of them it gives as its result.

Equations, emphasis and the working before the sentence are evidence in any language. Words only add to it.
"""

import re
from typing import NamedTuple

from runner.core.records import Answer
from runner.scoring.extraction.integers import CHANGES_VALUE, integer_of, is_equation, undress
from runner.scoring.values import as_written, read_value

# Words in any script, and punctuation. A lone Latin letter is a variable only beside an operator or a digit.
_NOT_MATHS = re.compile(
    r"((?:(?<![\\A-Za-z])(?!or (?:[a-z] ?= ?)?[-\d\\]|pi\b|(?<=\d)[a-z][a-dxyz]\b(?<!oz))[^\W\d_]{2,}"
    r"|[^\x00-\x7f≤≥]|[:;?]|[,.](?!\d| ?-?\d+ ?[,)])|\\(?:approx|Rightarrow|implies|therefore|to)\b|[-=]>"
    r"|(?<=[A-Za-z])['-](?=[A-Za-z])|(?<![^ '])(?<![-+*/=^<>] )[A-Za-z](?= [^-+*/=^<>]|[,.:]|\Z)"
    r"|(?<=\d) (?=\d+-[a-z]|\((?![\d +*/-]+\) ?=)))+)"
)
# The same where any value may stand, so that a comma, a letter or the `and` of a list does not end one.
_NOT_VALUE = re.compile(
    r"((?:(?<![\\A-Za-z\d_^{])(?<!\\text\{ )"
    r"(?!(?:pi|sqrt|log|ln|exp|sin|cos|tan|cot"
    r"|(?!a[mnt]|(?<!\+)(?<!\+ )[bm]y|up|[ckm]m|kg|ft|lb|ml)[a-df-hj-np-rt-z]{2})(?![a-z]))"
    r"(?!(?<=[^A-Za-z] )(?:or|and) [$\\( ]{0,4}(?:[a-z](?:_\d)? ?[=<>\\]|[-−\d\\√π]))"
    r"(?:[A-Za-z]{2,}(?:'[a-z]+)?|[aAI](?= [\d$\\])(?<![^a-z] .)|a(?= [a-z]{3})(?<=\d a))"
    r"(?![^{}]{0,20}\}(?<!\\\}))"
    r"|[\u0400-\u1fff\u3000-\u9fff\uac00-\ud7af，：；⇒→]|(?<!\\)[;?]|(?<![\d\\]):|:(?! ?\d)|\.(?= |\Z)"
    r"|\\(?:Rightarrow|implies|therefore)\b|[-=]>)+)"
)
_QUALIFIES = re.compile(
    r"(?i)(?:(?:and|or|but) (?:also )?(?:all|any|every|each|not|its|the(?:ir)? \w+s\b)|except|excluding"
    r"|unless|otherwise|(?:for|if|when) (?:\w+ ){0,2}(?:odd|even))"
)
# Words before a number that make it only a part of what is meant.
_OPERATES_ON = re.compile(
    r"(?i)\b(?:(?:root|half|multiples?|power|reciprocal) of|negative|minus|is not|except|between"
    r"|(?:less|greater) than)[ *]*\Z"
)
YES_OR_NO = re.compile(
    r"[\s*]*(Yes|No)\**[,.](?!.{0,40}\b(?:answer|wait|(?:yes|no),? (?:if|when|otherwise))\b)"
)
_HAS_NUMBER = re.compile(r"\d|\\pi|[π¼-¾²³]|\\infty")
_OPERATOR = re.compile(r"[+*][^,;:]{0,12}\Z|(?:/|(?:-|\bx) )[ (]*\Z")
_ASSERTS = re.compile(
    r"(?i)(?:\b(?:is|are|was|were|be|equals|equal to|total of|a remainder of|get|gives|obtain"
    r"|es|son|est|sont|ist|sind)"
    r"(?: (?:exactly|therefore|thus|indeed|just|simply|then|also|only|about|approximately))?"
    r"|[:为是有]|等于|คือ)[ :]*\Z"
)
_CIRCUMSTANCE = re.compile(
    r"(?i)\b(?:(?<!resulting )in|on|at|for|after|over|per|from|(?<!left )with(?:in)?|during|than|all"
    r"|each|every|(?<!total )(?<!a remainder )of)"
    r"(?: the| an?| all| h[ie][sr]| their)? \Z|\b(?:the|these|those|his|her|their) \Z"
)
_SIDE_CLAUSE = re.compile(
    r"(?i)\b(?:which|who|when(?:ever)?|where|since|because|achieved|attained|occurring|namely|if|for|at"
    r"|(?<!left )with|not|corresponding|including|as(?! a\b))\b|\((?!.*\))|此时|其中|当"
)
# A contest turns a fraction or a radical into an integer by asking for the sum of its parts.
_SUM_OF_PARTS = re.compile(r"[a-dmnp-r](?: ?\+ ?[a-dmnp-r])+ ?=")
_CONDITION = re.compile(r"(?i)\b(?:when(?:ever)?|if|at|since|because)\b")
_LIST_GOES_ON = re.compile(r"(?:, -?\d+)+,? (?:and|or) -?\d")
_NUMBER = re.compile(r"\d{1,30}")
STRONG = 6  # the weight of being what the working just arrived at
_BOLD = re.compile(r"\*\*(?=\S)([^*\n]{1,80})(?<=\S)\*\*(?!:)")


class Quantity(NamedTuple):
    value: Answer | None
    equated: bool  # the last side of an equation
    asserted: bool  # as in `there are 12`
    aside: int  # how many signs there are that it is a circumstance, a condition or a comment
    joined: bool  # part of something that is no single number: `3 to 5`, `2 hours 30 minutes`


def has_number(text: str, any_value: bool) -> bool:
    return bool(_HAS_NUMBER.search(text)) if any_value else any(map(str.isdigit, text))


def _changes(words: str, any_value: bool) -> bool:
    """Whether the words after a value make it only a part of what is meant."""
    return bool(CHANGES_VALUE.match(words) or (any_value and _QUALIFIES.match(words)))


def leading_value(piece: str) -> Answer | None:
    """The value that `piece` starts with, unless the words after it change its meaning."""
    if verdict := YES_OR_NO.match(piece):
        return verdict[1]
    head, *rest = _NOT_VALUE.split(piece, maxsplit=1)
    if not rest or (head.strip() not in ("a", "A", "I") and not _changes("".join(rest), True)):
        return read_value(head.rstrip(" (-"))
    return None


def quantities(sentence: str, any_value: bool) -> list[Quantity]:
    """Each stretch of mathematics, read whole so that 3/4 never passes for 4. Operands are left out."""
    sentence = sentence.replace("% of ", " * ")
    sentence = as_written(sentence.replace("**", "")) if any_value else undress(sentence)
    parts = (_NOT_VALUE if any_value else _NOT_MATHS).split(sentence.removeprefix("- ").lstrip("•#> "))
    read = read_value if any_value else integer_of
    found: list[Quantity] = []
    lead, joins, computed, in_side_clause = "", False, False, False
    for index, part in enumerate(parts):
        if index % 2 or not has_number(part, any_value):
            lead += part
            continue
        maths = re.sub(r"\A(?:[ )}+*/=]|[-x] (?=\d)|\((?!.*\)))+", "", part)
        lead = (lead + part[: len(part) - len(maths)])[-120:]
        after, core = "".join(parts[index + 1 : index + 9]).lstrip(), maths.rstrip(" (/*+=-")
        equated = "=" in lead[-24:] + core or lead.endswith("total of ")
        asserted = bool(_ASSERTS.search(lead[-40:]))
        if found and found[-1].value is None and _SUM_OF_PARTS.match(core) and not _CONDITION.search(lead):
            found, lead, in_side_clause = [], "", False
        opens_side = bool(found and not computed and _SIDE_CLAUSE.search(lead)) and "total" not in lead
        in_side_clause = opens_side or (in_side_clause and "," not in lead and not asserted)
        computed = bool((found or lead.endswith("- ")) and not asserted and _OPERATOR.search(lead))
        if found and (computed or "=" in lead) and not opens_side and not re.search("[,;:]", lead):
            found.pop()
        if any_value and asserted and is_equation(core) and not is_equation(core, is_asserted=True):
            value = read(core.partition("=")[2])
        else:
            value = None if computed and not equated else read(core)
        is_attribute = maths.endswith("-")  # a 3-digit number
        aside = (in_side_clause or bool(_CIRCUMSTANCE.search(lead[-24:]))) + is_attribute
        if found and not aside and "=" in core:
            operands = set(map(int, _NUMBER.findall(core.rpartition("=")[0])))
            found[-8:] = [earlier for earlier in found[-8:] if earlier.value not in operands]
        follows = joins or bool(not equated and _OPERATES_ON.search(lead[-24:]))
        joins = _changes(after, any_value) or bool(_LIST_GOES_ON.match(after))
        found.append(Quantity(value, equated, asserted, aside, follows or joins))
        lead = maths[len(core) :]
    return found


def likeliest(
    sentence: str, found: list[Quantity], working: list[str], any_value: bool
) -> tuple[Quantity, int]:
    """The quantity with the most evidence, or the last of several, and the weight of that evidence."""
    if len(found) == 1 and not found[0].joined and (found[0].equated or found[0].asserted or not working):
        return found[0], STRONG if found[0].equated or found[0].asserted else 0
    earlier = [quantity for line in working for quantity in quantities(line, any_value) if not quantity.aside]
    steps = earlier + [quantity for quantity in found if not quantity.aside]
    results = [step.value for step in steps if step.equated] or [q.value for q in earlier if q.asserted]
    mentioned = {int(digits) for digits in _NUMBER.findall(" ".join(working).replace(",", ""))}
    bold = [
        inside[0].value for text in _BOLD.findall(sentence) if len(inside := quantities(text, any_value)) == 1
    ]

    def evidence(quantity: Quantity) -> int:
        value = quantity.value
        arrived = STRONG if [value] == results[-1:] else 3 if value in results else 0
        is_new = not arrived and value is not None and (isinstance(value, str) or abs(value) not in mentioned)
        return arrived + 7 * (value in bold) + 4 * quantity.asserted + 3 * is_new - 5 * quantity.aside

    best = max(reversed(found), key=evidence)
    return best._replace(value=None) if best.joined else best, evidence(best)
