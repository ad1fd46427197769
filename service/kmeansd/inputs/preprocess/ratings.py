"""Scores the answers of a rating scale, such as "Strongly disagree" to "Strongly agree".

One-hot features would put "Agree" as far from "Strongly agree" as from "Disagree". A scale is known by its form:
one word and its negation, in several degrees.
"""

import re
from collections import Counter

_WORD = re.compile(r"[^\W\d_]+")
_NEGATING_PREFIX = "(?:dis|un|in|im)"
_MIDDLE = re.compile(r"\b(?:neutral|neither|undecided|unsure|not sure)\b")
_DEGREES = (  # The first that matches holds. An answer with none has the degree 2.
    (1, re.compile(r"\b(?:somewhat|slightly|a little|tend to|not (?:very|so|too))\b")),
    (4, re.compile(r"\b(?:extremely|completely|totally|at all)\b")),
    (3, re.compile(r"\b(?:strongly|very|highly)\b")),
)
_MIN_ANSWERS, _MAX_ANSWERS = 3, 9
# Beside this many degrees, up to two other answers, such as "No opinion", count as the middle.
_MIN_DEGREES_FOR_OTHERS, _MAX_OTHERS = 4, 2


def score_answers(answers: list[str]) -> dict[str, float] | None:
    """Return each answer's steps from the middle, in ascending order, or None if the answers are no scale."""
    if not _MIN_ANSWERS <= len(answers) <= _MAX_ANSWERS:
        return None
    sided = {answer: text for answer in answers if not _MIDDLE.search(text := answer.lower())}
    stems = Counter(word for text in sided.values() for word in _WORD.findall(text))
    for stem, _ in stems.most_common():
        degrees = {answer: degree for answer, text in sided.items() if (degree := _find_degree(text, stem))}
        ordered = sorted({0, *degrees.values()})
        n_others_allowed = _MAX_OTHERS if len(degrees) >= _MIN_DEGREES_FOR_OTHERS else 0
        are_distinct = len(ordered) == len(degrees) + 1
        if ordered[0] < 0 < ordered[-1] and are_distinct and len(sided) - len(degrees) <= n_others_allowed:
            scores = {answer: float(ordered.index(degrees.get(answer, 0)) - ordered.index(0)) for answer in answers}
            return dict(sorted(scores.items(), key=lambda item: (item[1], item[0])))
    return None


def _find_degree(text: str, stem: str) -> int:
    """Return a negative degree where the stem is negated, and 0 where the text lacks it."""
    if not (match := re.search(rf"\b({_NEGATING_PREFIX})?{stem}\b", text)):
        return 0
    degree = next((degree for degree, pattern in _DEGREES if pattern.search(text)), 2)
    return -degree if bool(match[1]) != ("not" in _WORD.findall(text)) else degree
