"""Reads prose that marks no answer: its concluding sentence, and whether it has one."""

import re

from runner.scoring.extraction.integers import is_equation, undress
from runner.scoring.extraction.places import Mark, Span
from runner.scoring.extraction.quantities import STRONG, has_number, likeliest, quantities
from runner.scoring.values import MAX_VALUE_CHARS

_TAIL_CHARS = MAX_VALUE_CHARS
_SENTENCES_TRIED = 12
_CHECKS_SKIPPED = 6
_WORKING_CHARS = 700
_DISPLAY_OR_STOP = re.compile(
    r"(?P<display>\\\[(?:(?!\\\[).){0,600}?\\\]|\$\$.{1,600}?\$\$)|[。！？।৷؟\n]"
    r"|[.!?](?<!\bM[rs]\.)(?<!Mrs\.)(?<!\bDr\.)(?<!\b[aip]\.[em]\.)[*$]{0,3}(?=\s)",
    re.DOTALL,
)
_DIGIT = re.compile(r"\d")
_CONNECTIVE = re.compile(
    r"(?i)\b(?:therefore|thus|hence|so|consequently|finally|in (?:conclusion|total|summary)|altogether|donc"
    r"|por lo tanto|así que|entonces|portanto|quindi|daher|somit|поэтому|значит|итак|следовательно)\b"
    r"|[Kk]wa hivyo|因此|所以|综上|故|したがって|よって|따라서|ดังนั้น|অতএব|তাই|इसलिए|\\therefore|∴"
)
_PREMISE = re.compile(
    r"\s{0,9}(?:Since|As|Because|If|Given|When|After|(?:In order t|T)o)\b.{0,300}?, (?=[a-zA-Z]{2})"
)
_COMMENTARY = re.compile(
    r"(?i)\W{0,8}(?:(?:to |as a |let(?:'s| us| me) |we can |you can |i )?(?:quick |sanity |double.)?"
    r"(?:check|verif|confirm)|note\b|for (?:example|instance)|indeed|if you|let me know|i hope|confidence"
    r"|here(?:'s| is)|th(?:is|e) (?:following |python |above )*(?:code|script|program|check)|python\b"
    r"|this (?:matches|agrees|confirms|is (?:achieved|attained|consistent))|equality|running)"
    r"|[\s*_]*\([^()]*[a-z]{3} [^()]*(?:\)[\s.*_]*)?\Z"
)
# A check of the whole `result`, or of one candidate. Other uses of these words may lead to new work.
_CHECK_OPENS = re.compile(
    r"(?i)[\W\d]{0,12}+(?:step \d+\W{1,4})?(?:(?:now|finally),? )?"
    r"(?:to |as a |let(?:['’]s| us| me) |we (?:can )?)?(?:quick(?:ly)? |sanity |double.)?"
    r"(?:check(?:ing)?|verif(?:y|ying|ication)|confirm)\b"
    r"(?:(?P<result>(?: this| it| (?:our|the|my) (?:work|answer|result|solution))?"
    r"(?:\**(?:[:.,\n]|\Z)| by (?:subst|plug)))"
    r"|(?: that| for| with)? [$\\( ]{0,3}[a-z] ?= ?-?(?P<candidate>\d+))"
)
_CHECK_HOLDS = re.compile(
    r"(?i)\b(?:match(?:es|ing)? (?:the|our|what|with)|(?:this|which|it) matches|agrees|consistent|checks out"
    r"|as (?:required|given|stated)|satisfie[sd]|works\W*$|is (?:\w+ )?a (?:\w+ )?solution)"
    r"|[✓✔]|\\checkmark",
    re.MULTILINE,
)
_CHECK_FAILS = re.compile(
    r"(?i)\b(?:not|fails?|wrong|incorrect|mistake|error|contradict\w+|but|however|wait)\b"
    r"|n['’]t|≠|\\neq?\b"
)
# A bare `2m` is more often a formula than a length.
_ONE_LETTER_UNIT = re.compile(
    r"(?=\d)(?<![-+*/^\d.,])(?<![-+*/] )(\d[\d,.]{0,20}+)"
    r"([gL]|(?<=\d\d)[mhs]|[mhs](?= (?:of|in|to|long|wide|tall|high)\b))\b(?! ?[-+*/^(=_\\])"
)
# A value that is put into the working, with nothing said of what comes out.
_ONLY_PUTS_IN = re.compile(r"(?i)\b(?:substitut|plug|insert)\w* [^,:]{1,80} (?:back )?in(?:to)? [^\d=]*\Z")
_GIVES_UP = re.compile(
    r"(?i)\b(?:can(?:not|'t|’t)|unable to|could(?: not|n't)|impossible to|not possible to) (?:be )?"
    r"(?:determine|solve|provide|find|give|answer|help|compute)|\bdo(?: not|n't) know|not enough information"
)
# Numbers that are never a result: a modulus only named, the range of answers, a label, a time of day.
_INCIDENTAL = re.compile(
    r"(?i)(?:\\pmod(?![{}\d^ ]{4,10}(?:=|\\equiv))|divi(?:ded|sion) by"
    r"|(?=[\\m])(?<![\w\\])(?<!\d )(?:\\b?)?mod(?:ulo)?(?!.{4,9}=))"
    r"[\s$\\({]{0,4}10(?:[0,]*0|\^\{?\d\}?)[$\\)}]{0,3}"
    r"|(?:between|from) \$?0+\$? (?:and|to) \$?[9,]+\$?|\b(?:step|case|python) \d+|^[\s#*]*\d+[.)](?=\s+\S|$)"
    r"|<?/?answer>|\b\d\d?:\d\d\b|(?<=\d) out of (?:the )?\d+(?= [a-z]{4})"
)
_DANGLING = re.compile(
    r"(?i)(?:[,:;=+\-/^(\[{\\，：]|\b(?:and|then|so|the|an?|of|to|is|are|we|that|but|or|by|for|with|if|be|which"
    r"|get|gives|have|as|from|since|because|now|thus|therefore|let|try)|\\[a-z]+(?<!circ)(?<!square))\Z"
)
# Mathematics that was opened and never closed, or a sum that was never worked out.
_BROKEN_OFF = re.compile(r"(?:\A|\s)\$[a-zA-Z\\][^$]*\Z|=[^=$]*\d ?[-+*×] ?\d+\Z")
_STOPS = tuple(".!?。！？।৷؟")
_ENDS_IN_QUANTITY = re.compile(r"\d[^\w\n,.]{0,12}+(?:[^\s\d,.*]{1,20}+[ *]{0,3}+){0,3}\Z")
_HEADING = re.compile(r"(?i)#(?![^\d]*\d[\d,]*[\W]*\Z|.*[:=].*\d)|\W*step \d+(?!.*\d)|#+ step")
_LIST_ITEM = re.compile(r"(?:[-*•]|\d+[.)]) (?!.*(?i:total|result|therefore|thus|\bso\b|\*\*\d))")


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


def read_sentence(text: str, span: Span, any_value: bool) -> tuple[Mark, int] | None:
    """The value that a sentence gives as its result, and the weight of the evidence for that."""
    start, end = span
    leads = [found.end() for found in _CONNECTIVE.finditer(text, start, end)]
    leads += [premise.end()] if (premise := _PREMISE.match(text, start, end)) else []
    start = max((lead for lead in leads if _DIGIT.search(text, lead, end)), default=start)
    clause = without_exclamation(_INCIDENTAL.sub(" ; ", with_units_apart(text, (start, end))))
    if not (found := quantities(clause, any_value)):
        return None
    if not any_value and "=" in clause and is_equation(undress(clause).lstrip(", ").removeprefix("- ")):
        return Mark("conclusion", None, start, end, firm=False), STRONG
    plain = len(found) == 1 and (leads or found[0].equated or found[0].asserted or end - start <= 30)
    lines = [] if plain else sentences(text, max(start - _WORKING_CHARS, 0), start)
    working = [text[slice(*line)] for line in lines if _DIGIT.search(text, *line)][-4:]
    best, weight = likeliest(clause, found, [_INCIDENTAL.sub(" ; ", line) for line in working], any_value)
    rule = "conclusion" if leads or best.asserted or best.equated else "last-integer"
    return Mark(rule, best.value, start, end, firm=False), weight


def with_units_apart(text: str, span: Span) -> str:
    """That part of the text, with `250g` as a number and its unit unless the working has a variable `g`."""

    def apart(glued: re.Match[str]) -> str:
        working = text[max(span[0] - _WORKING_CHARS, 0) : span[1]]
        is_variable = re.search(rf"(?<![\w'’/.])(?<!\d ){glued[2]}\b", working)
        return glued[0] if is_variable else f"{glued[1]} units"

    return _ONE_LETTER_UNIT.sub(apart, text[slice(*span)], count=8)


def without_exclamation(piece: str) -> str:
    """At the end of a sentence and outside mathematics, `42!` is no factorial."""
    return piece.rstrip(" \t\r\n*").rstrip("!！")


def concluding_mark(text: str, any_value: bool, start: int = 0) -> Mark | None:
    """What the last sentence with a number in it concludes, leaving out remarks and checks."""
    start = max(start, len(text) - _TAIL_CHARS)
    spans = sentences(text, start, len(text))[-3 * _SENTENCES_TRIED :]
    mark = _last_result(text, spans, start, any_value)
    for _ in range(_CHECKS_SKIPPED):
        spans = _before_check(text, spans, mark) if mark else []
        checked = _last_result(text, spans, start, any_value)
        if checked is None or checked.value is None:
            break
        mark = checked
    return mark


def _before_check(text: str, spans: list[Span], mark: Mark) -> list[Span]:
    """The sentences before the check that `mark` is only a step of, or none if it is no such step."""
    for index in reversed(range(len(spans))):
        if spans[index][0] <= mark.start and (opening := _CHECK_OPENS.match(text, *spans[index])):
            break
    else:
        return []
    start, end = opening.start(), spans[-1][1]
    if _CHECK_FAILS.search(text, start, end):
        return []
    holds = bool(_CHECK_HOLDS.search(text, mark.start, end))
    if opening["result"] is None:
        # A candidate that the working has not yet named is being tried, not checked.
        named = re.findall(r"\d+", text[max(start - _WORKING_CHARS, 0) : start])
        within = holds and opening["candidate"] in named
    else:
        steps = text[opening.end() : mark.start + 1].lstrip("*:\r\n ")
        within = holds or not ("\n\n" in steps or _CHECK_HOLDS.search(steps) or concludes(text, mark))
    return spans[:index] if within else []


def _last_result(text: str, spans: list[Span], start: int, any_value: bool) -> Mark | None:
    remark = repeated = None
    for span in reversed(spans[-_SENTENCES_TRIED:]):
        sentence = text[span[0] : span[1]]
        if _GIVES_UP.search(sentence):
            return None
        if span[0] == start > 0 and text[start - 1 : start + 1].isdigit():
            break  # the window cut a number in two
        if (
            not (_DIGIT.search(sentence) or (any_value and has_number(sentence, any_value)))
            or (read := read_sentence(text, span, any_value)) is None
        ):
            continue
        mark, weight = read
        if any_value and _ONLY_PUTS_IN.search(sentence):
            continue
        if _COMMENTARY.match(sentence):
            remark = remark or mark
        elif repeated:
            return mark if concludes(text, mark) else repeated
        elif weight <= 0 and len(sentence) > 30 and not concludes(text, mark):
            repeated = mark  # it may only comment on a conclusion just before it
        else:
            return mark
    return repeated or remark


def concludes(text: str, mark: Mark) -> bool:
    """Whether the sentence of a concluding mark announces itself, with `therefore` or the like."""
    lead = re.split(r"[.!?]\s", text[max(mark.start - 200, 0) : mark.start])[-1]
    return bool(_CONNECTIVE.search(lead))


def looks_finished(text: str) -> bool:
    """False for prose that stops in mid-air, whatever the server said of its finish."""
    tail = text.rstrip()[-600:].removesuffix("---").rstrip()
    line = tail.rpartition("\n")[2].strip()
    if tail.rfind("\\[") > tail.rfind("\\]") or tail.rfind("\\(") > tail.rfind("\\)"):
        return False
    loops = len(tail) > 500 and " " in tail and text.count(tail[-60:], -4000) > 3
    if loops or _HEADING.match(line) or line == "**":
        return False
    bare = line.rstrip("*_\"' ")
    if bare.rstrip("$)").endswith(_STOPS):
        return not bare.endswith("...")
    in_display = "$$" in tail and not tail.endswith("$$") and text.count("$$") % 2
    if in_display or tail.rfind("\\begin{") > tail.rfind("\\end{"):
        return False
    if _DANGLING.search(bare[-20:]) or line.count("(") > line.count(")") or line.count("{") > line.count("}"):
        return False
    if ("\n" not in tail and ". " not in tail) or "\u0e00" <= bare[-1:] <= "\u0eff":
        return True  # a one-line reply often has no full stop, and Thai never has one
    if _LIST_ITEM.match(line) or _BROKEN_OFF.search(line):
        return False
    return not line[-1:].isalpha() or bool(_ENDS_IN_QUANTITY.search(bare[-100:]))
