"""Reading a reply as a person would, wherever in it the answer stands."""

import re

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen".split()  # noqa: SIM905
_UNITS += ["sixteen", "seventeen", "eighteen", "nineteen"]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS)} | {
    word: 20 + 10 * step for step, word in enumerate(_TENS)
}
_DIGITS = r"(?<![\w.^])-?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_SPELLED = rf"(?i)\b(?:({'|'.join(_TENS)})[- ](?=(?:{'|'.join(_UNITS[1:10])})\b))?({'|'.join(NUMBER_WORDS)})\b"
_ANNOUNCED = r"(?i:\b(?:answer|option|choice)\b(?:\s+is\b|\s*[:>])+)"


def number(reply: str) -> float | None:
    """The number that a reply announces as its answer, or else its first: in digits if any, else in words."""
    for text in (re.split(_ANNOUNCED, reply)[-1], reply):
        if found := re.search(_DIGITS, text):
            return float(found[0].replace(",", ""))
        if found := re.search(_SPELLED, text):
            return float(sum(NUMBER_WORDS[word.lower()] for word in found.groups() if word))
    return None


def options_in(question: str) -> dict[str, str]:
    """A question's lettered options, from lines such as "A. left", "(B) right" or "C: back"."""
    found = dict(re.findall(r"(?m)(?:^|(?<=[\s,;]))\(?([A-H])[.):]\s+(.+?)(?=[,;]?\s+\(?[A-H][.):]\s|\s*$)", question))
    return found if {"A", "B"} <= found.keys() else {}


def letter(reply: str, options: dict[str, str] | None = None) -> str | None:
    """The option that a reply chooses, by its letter or by its text."""
    letters = "".join(options) if options else "ABCDEFGH"
    text = re.sub(r"[*`_]", "", reply).strip()
    if bare := re.fullmatch(rf"(?i)\W*([{letters}])\W*", text):
        return bare[1].upper()
    if announced := re.findall(rf"{_ANNOUNCED}\W*([{letters}])\b", text):
        return announced[-1]
    if leading := re.match(rf"\W*([{letters}])(?:[.):,]|[ \t]*\n)", text):
        return leading[1]
    opening = words(text[1:])
    if options and re.match(rf"[{letters}]\s", text) and opening[: len(own := words(options[text[0]]))] == own:
        return text[0]  # "A table", where that is option A.
    if marked := re.findall(rf"\(([{letters}])\)|\b([{letters}])[.)](?:\s|$)", text):
        return "".join(marked[-1])
    said = f" {' '.join(words(text))} "
    named = [key for key, option in (options or {}).items() if f" {' '.join(words(option))} " in said]
    # "front-left" also names "left".
    longest = max(named, key=lambda key: len((options or {})[key]), default=None)
    if options and longest and all(set(words(options[key])) <= set(words(options[longest])) for key in named):
        return longest
    return None


def words(text: str) -> list[str]:
    """Lower-case words and numbers, without articles."""
    return [word for word in re.findall(r"\d+\.\d+|\w+", text.lower()) if word not in ("a", "an", "the")]
