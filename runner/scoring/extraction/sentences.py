"""Reads prose that marks no answer: its concluding sentence, or else its last number."""

import re

from runner.scoring.extraction.excerpt import Span
from runner.scoring.extraction.mark import Mark
from runner.scoring.extraction.values import MAX_VALUE_CHARS, integer_of, leading_maths, undress

_TAIL_CHARS = MAX_VALUE_CHARS
_SENTENCES_TRIED = 12
_DISPLAY_OR_STOP = re.compile(
    r"(?P<display>\\\[(?:(?!\\\[).){0,600}?\\\]|\$\$.{1,600}?\$\$)|[.!?][*$]{0,3}(?=\s)|[。！？\n]", re.DOTALL
)
_DIGIT = re.compile(r"\d")
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*(?!:)")
_COPULA = re.compile(
    r"(?i)\b(?:is|are|was|were|be|equals|equal to|total of)\b"
    r"(?: (?:exactly|therefore|thus|indeed|just|simply|then|also|only))?:?"
    r"|=(?![\d.,]{1,20}>>)|\\equiv|≡|[为是有]|等于"
)
_SIDE_CLAUSE = re.compile(
    r"(?i)(?:,\s?|\s)(?:which|when(?:ever)?|where|since|because|achieved|attained|occurring|namely|with"
    r"|as (?!a\b)|for|at|if|e\.g|corresponding)\b|\s\((?=[a-z]{2})|[,，]\s?(?:此时|其中|当)"
)
_CONNECTIVE = re.compile(
    r"(?i)\b(?:therefore|thus|hence|so|consequently|finally|in (?:conclusion|total|summary)|altogether)\b"
    r"|因此|所以|综上|故|\\therefore|∴"
)
_PREMISE = re.compile(r"\s{0,9}(?:Since|As|Because|If|Given)\b.{0,300}?, (?=[a-z]{2})")
_COMMENTARY = re.compile(
    r"(?i)\W{0,8}(?:(?:to |as a |let(?:'s| us| me) |we can |you can |i )?(?:quick |sanity |double.)?"
    r"(?:check|verif|confirm)|note\b|for (?:example|instance)|indeed|if you|let me know|i hope|confidence"
    r"|here(?:'s| is)|th(?:is|e) (?:following |python |above )*(?:code|script|program|check)|python\b"
    r"|this (?:matches|agrees|confirms|is (?:achieved|attained|consistent))|equality|running)"
)
_GIVES_UP = re.compile(
    r"(?i)\b(?:can(?:not|'t|’t)|unable to|could(?: not|n't)|impossible to|not possible to) (?:be )?"
    r"(?:determine|solve|provide|find|give|answer|help|compute)|\bdo(?: not|n't) know|not enough information"
)
_MODULUS = re.compile(
    r"(?i)(?:\\[pb]?mod|\bmod(?:ulo)?|divi(?:ded|sion) by)[\s$\\({]{0,4}10(?:[0,]*0|\^\{?\d\}?)[$\\)}]{0,3}"
    r"|(?:between|from) \$?0+\$? (?:and|to) \$?[9,]+\$?|\b(?:step|case|python) \d+|^\s*\d+[.)](?=\s|$)"
)
_WORD = re.compile(r"(?<![\\A-Za-z])(?!or\b|sqrt|pi\b)[^\W\d_]{2,}|[\u3040-\u9fff]|[:;]|, (?=\D)")
_DANGLING = re.compile(
    r"(?i)(?:[,:;=+\-/^(\[{\\，：]|\b(?:and|then|so|the|an?|of|to|is|are|we|that|but|or|by|for|with|if|be|which"
    r"|get|gives|have|as|from|since|because|now|thus|therefore|let|try)|\\[a-z]+(?<!circ)(?<!square))\Z"
)
_STOPS = tuple(".!?。！？")
_ENDS_IN_QUANTITY = re.compile(r"\d[^\w\n,.]{0,12}+(?:[^\W\d]{1,20}+[ *]{0,3}+){0,3}\Z")
_LIST_ITEM = re.compile(r"(?:[-*•]|\d+[.)]) (?!.*(?i:total|result|therefore|thus|\*\*\d))")


def sentences(text: str, start: int, end: int) -> list[Span]:
    """Sentences and lines, in order. Displayed mathematics belongs to the words that lead to it."""
    spans: list[Span] = []
    for stop in [*_DISPLAY_OR_STOP.finditer(text, start, end), None]:
        after = stop.end() if stop else end
        if text[start:after].strip():
            continues = stop and stop.lastgroup and not text[start : stop.start()].strip()
            if continues and spans and not text[slice(*spans[-1])].rstrip().endswith((*_STOPS, "]", "$")):
                start = spans.pop()[0]
            spans.append((start, after))
        start = after
    return spans


def read_sentence(text: str, span: Span) -> Mark | None:
    """The value that a sentence asserts, as in `There are 28 ways to place 6 plants`."""
    start, end = span
    bold = [found for found in _BOLD.finditer(text, start, end) if _DIGIT.search(found[1])]
    if len(bold) == 1 and (maths := leading_maths(bold[0][1])):
        return Mark("conclusion", integer_of(maths), *bold[0].span(1), firm=False)
    connectives = [found.end() for found in _CONNECTIVE.finditer(text, start, end)]
    if premise := _PREMISE.match(text, start, end):
        connectives = [max(premise.end(), *connectives, 0)]
    if connectives and _DIGIT.search(text, connectives[-1], end):
        start = connectives[-1]
    best = None
    for copula in list(_COPULA.finditer(text, start, end))[-12:]:
        if best and _SIDE_CLAUSE.search(text, best.start, copula.start()):
            break
        piece = without_exclamation(text[copula.end() : end])
        in_condition = best is None and _is_condition(text[start : copula.start()], copula[0], piece)
        if not in_condition and (maths := leading_maths(piece)):
            best = Mark("conclusion", integer_of(maths), copula.end(), end, firm=False)
    return best


def _is_condition(before: str, copula: str, after: str) -> bool:
    """Whether this is the `n = 5` of `the count for n = 5 is 12`."""
    return copula == "=" and bool(_SIDE_CLAUSE.search(before[-30:]) and re.search(r"\b(?:is|are)\b", after))


def without_exclamation(piece: str) -> str:
    """At the end of a sentence and outside mathematics, `42!` is no factorial."""
    return piece.rstrip(" \t\r\n*").rstrip("!！")


def concluding_mark(text: str, start: int = 0) -> Mark | None:
    """What the last sentence with a number in it concludes, leaving out remarks and checks."""
    start = max(start, len(text) - _TAIL_CHARS)
    remark = None
    for span in reversed(sentences(text, start, len(text))[-_SENTENCES_TRIED:]):
        sentence = text[span[0] : span[1]]
        if _GIVES_UP.search(sentence):
            return None
        if span[0] == start > 0 and text[start - 1 : start + 1].isdigit():
            break  # the window cut a number in two
        if not _DIGIT.search(_MODULUS.sub("", sentence)):
            continue
        mark = read_sentence(text, span) or _last_number(sentence, span)
        if not _COMMENTARY.match(sentence):
            return mark
        remark = remark or mark
    return remark


def concludes(text: str, mark: Mark) -> bool:
    """Whether the sentence of a concluding mark announces itself, with `therefore` or the like."""
    lead = re.split(r"[.!?]\s", text[max(mark.start - 200, 0) : mark.start])[-1]
    return bool(_CONNECTIVE.search(lead))


def _last_number(sentence: str, span: Span) -> Mark | None:
    """The last stretch of mathematics, read whole, so that 3/4 never passes for 4."""
    plain = undress(without_exclamation(_MODULUS.sub(" ", sentence)))
    stretches = [stretch for stretch in _WORD.split(plain) if _DIGIT.search(stretch)]
    if not stretches:
        return None
    maths = re.sub(r"^[\s#>)]*(?:- (?=\d+\s*$))?|[\s(?]+$", "", stretches[-1][-MAX_VALUE_CHARS:])
    return Mark("last-integer", integer_of(maths), *span, firm=False)


def looks_finished(text: str) -> bool:
    """False for prose that stops in mid-air, whatever the server said of its finish."""
    tail = text.rstrip()[-600:]
    line = tail.rpartition("\n")[2].strip()
    if tail.rfind("\\[") > tail.rfind("\\]") or tail.rfind("\\(") > tail.rfind("\\)"):
        return False
    if line.startswith("#") and not re.fullmatch(r"#+[\s*$]*-?[\d,]+[\s*$.]*", line):
        return False
    bare = line.rstrip("*_\"' ")
    if bare.rstrip("$)").endswith(_STOPS):
        return not bare.endswith("...")
    if _DANGLING.search(bare[-20:]) or line.count("(") > line.count(")") or line.count("{") > line.count("}"):
        return bare.endswith("---")
    if "\n" not in tail and ". " not in tail:
        return True  # a one-line reply often has no full stop
    if _LIST_ITEM.match(line):
        return False
    return not bare[-1:].isalpha() or bool(_ENDS_IN_QUANTITY.search(bare[-100:]))
