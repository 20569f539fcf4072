"""How a sample ended and why its answer was read, in the plain words of the page and of `aimo show`."""

from collections.abc import Iterable

from runner.core.records import REPETITION
from runner.core.textfiles import shortened
from runner.core.words import counted
from runner.runs.caveats.fates import CAUSES
from runner.runs.caveats.symptoms import NOTICE, is_blank
from runner.runs.entries import Replied, SampleEntry, is_late
from runner.scoring.extraction import DOUBTFUL_RULES
from runner.scoring.rules import LEGAL_ANSWERS, Grading, Sample, claimed_answer

_ANSWER_CHARS = 60
_ERROR_CHARS = 200

# By extraction rule, the place that it reads.
PLACES = {
    "boxed": "its box",
    "answer-tag": "its answer tags",
    "json": "the answer field of its JSON",
    "answer-line": "a line labelled as the answer",
    "answer-phrase": "a sentence that states the answer",
    "conflict": "the last firm one of several marked answers that disagree",
    "several-answers": "several boxes given as alternatives",
    "mention": "a hedged mention, as nothing firmer was said",
    "unclosed-reasoning": "the end of reasoning that was never closed",
    "code-output": "its closing output block, as no answer is marked",
    "conclusion": "its concluding sentence, as no answer is marked",
    "last-integer": "its last sentence with a number, as no answer is marked or announced",
}
# By extraction rule, why it gave no answer, where that is not for want of a value in its place.
REFUSALS = {
    "unclosed-box": "its last box is never closed, so the number may be unfinished",
    "several-answers": "it boxes several answers as alternatives",
    "conflict": "it withdraws or contradicts its answer, and settles on none",
    NOTICE: "the text is a notice from the host",
}


def ending_words(sample: Sample, records: Iterable[SampleEntry], grading: Grading) -> str:
    """A sentence on how the sample ended, and one on what was read from its last reply."""
    standing = sample.standing
    last = next((record for record in records if isinstance(record, Replied) and record.ending), None)
    if standing.state == "failed":
        if standing.note in CAUSES.values():
            return f"It failed for the host’s fault, and does not count: {standing.note}."
        error = shortened(" ".join((standing.note or "").split()), _ERROR_CHARS)
        return f"It failed, so it is neither right nor wrong: {error}"
    if standing.state == "skipped":
        return f"It was skipped, as {'time ran out' if is_late(standing) else 'the vote had stopped early'}."
    if last is None or standing.state == "pending":
        return "It has not ended yet."
    if standing.state == "refusal":
        return "The model or its host refused to reply, so no answer was read."
    if sample.answer is None:
        return f"{_end(last)} No answer was read: {_why_none(sample, last, grading)}."
    return f"{_end(last)} {_why_read(sample, last, grading)}"


def _end(last: Replied) -> str:
    completion = last.completion
    if last.ending == "stop":
        return "The model finished its reply."
    if completion.finish != "length":
        return f"The model was stopped at the limit of {counted(last.turn + 1, 'turn')}."
    if completion.detail == REPETITION:
        return "The server cut the reply off for repeating itself."
    length = completion.usage and completion.usage.output
    if completion.detail and not (completion.size or length):  # the request was turned away
        return "The conversation outgrew the model’s context."
    return f"The reply was cut off at the token limit{f', after {length:,} tokens' if length else ''}."


def _why_none(sample: Sample, last: Replied, grading: Grading) -> str:
    rule = sample.standing.reading.rule
    if last.ending == "length" and is_blank(last.graded_text):
        return "it was still reasoning" if last.completion.reasoning else "it had written no reply"
    if is_blank(last.graded_text):
        thought = ", and its reasoning does not end in a marked answer" if last.completion.reasoning else ""
        return f"the reply is empty{thought}"
    if last.ending == "length":
        return "it had not firmly marked one outside its reasoning"
    if grading.extract != "stated" and rule != NOTICE:
        return "it has no integer outside its reasoning"
    if rule is None:
        return "it marks none, and does not conclude with one"
    if rule in REFUSALS:
        return f"{REFUSALS[rule]} (rule {rule})"
    place = PLACES[rule].partition(",")[0]
    return f"no single {'value' if last.any_value else 'integer'} stands in {place} (rule {rule})"


def _why_read(sample: Sample, last: Replied, grading: Grading) -> str:
    reading = sample.standing.reading
    read = claimed_answer(reading, grading.extract)
    if grading.extract == "stated":
        doubt = ", doubtful" if reading.rule in DOUBTFUL_RULES else ""
        how = f"from {PLACES[reading.rule or '']} (rule {reading.rule}{doubt})"
    else:
        how = "as its last integer, whatever it states (--extract last-integer)"
    said = [f"The answer {shortened(str(read), _ANSWER_CHARS)} was read {how}."]
    if last.graded_text != last.text:
        said.append("It came from the reasoning, as the reply is empty.")
    if read != sample.answer:
        said.append(f"Modulo 1000 it is {sample.answer}.")
    if sample.vote is None and (legal := LEGAL_ANSWERS.get(grading.rules)):
        said.append(f"The rules allow only 0 to {legal[-1]}.")
    return " ".join(said)
