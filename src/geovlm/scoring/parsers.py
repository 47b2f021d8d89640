"""The published harnesses' ways of reading a reply, faults included. Each gives None for what it cannot read."""

import re

from geovlm.scoring.lenient import NUMBER_WORDS


def first_word(reply: str) -> str | None:
    """VSI-Bench: up to the first space, without final full stops. A newline does not end it."""
    return reply.split(" ")[0].rstrip(".").strip() or None


def first_word_as_number(reply: str) -> float | None:
    try:
        return float(first_word(reply) or "")
    except ValueError:
        return None


def first_number(reply: str) -> float | None:
    """lmms-eval's VSI-Bench: the first number anywhere, in digits or as a run of English words."""
    values = NUMBER_WORDS | {"hundred": 100, "thousand": 1000}
    word = rf"(?<![a-z])(?:{'|'.join(values)})(?![a-z])"
    found = re.search(rf"(-?\d+(?:\.\d+)?)|{word}(?:[^a-z]+(?:{word}|and(?![a-z])))*", reply.lower())
    if found is None or found[1]:
        return found and float(found[1])
    thousands = rest = 0
    for value in (values.get(name, 0) for name in re.findall("[a-z]+", found[0])):
        if value == 1000:
            thousands, rest = thousands + 1000 * (rest or 1), 0
        else:
            rest = 100 * (rest or 1) if value == 100 else rest + value
    return float(thousands + rest)


def last_number(reply: str) -> float | None:
    """GeoSense's QuantiPhy. It knows no exponents."""
    found = re.findall(r"-?(?:\d*\.\d+|\d+)", reply)
    return float(found[-1]) if found else None


def first_capital(reply: str) -> str | None:
    """VG-LLM: the first capital from A to F, even inside a word, so that "Answer: B" reads as A."""
    return _first("([A-F])", re.sub("Best (?:answer|option):", "", reply))


def first_letter(reply: str) -> str | None:
    """lmms-eval's CV-Bench and EmbSpatial: the first letter, so that "The left one" reads as T."""
    return _first(r"(?i)^[(\s]*([A-Z])", reply)


def blink_letter(reply: str, options: int) -> str | None:
    """lmms-eval's BLINK: a letter alone on the first line, the last announced, the last in brackets, the first."""
    letter = f"([A-{chr(ord('A') + options - 1)}])"
    opening = reply.strip().partition("\n")[0].strip()
    return (
        _first(rf"(?i)^(?=.{{,4}}$)\(?{letter}[\s.:,)]*$", opening)
        or _last(rf"(?i)answers?(?:\s+is)?\s*[:-]?\s*\(?{letter}\)?(?![a-z])", reply)
        or _last(rf"\({letter}\)", reply)
        or _first(rf"(?i)^[(\s]*{letter}", reply)
    )


def quoted_letter(reply: str) -> str | None:
    """MMSI-Bench: within backticks or braces if any, the first lone letter that no word follows."""
    for quotes in ("``([^`]*)``", "`([^`]*)`", r"\{([^}]*)\}"):
        reply = inside[1] if (inside := re.search(quotes, reply)) else reply
    return _first(r"(?i)\b([A-F])\b(?!\s[a-z])", reply)


def letter_on_last_line(reply: str) -> str | None:
    """ViewSpatial: the first lone letter there, so that the article "a" reads as A."""
    return _first(r"(?i)\b([A-D])\b", reply.rpartition("\n")[2])


def mindcube_letter(reply: str) -> str | None:
    """The last letter before a full stop; then an <Answer> section; then phrases; then lone letters, bottom up."""
    reply = reply.strip()
    section = found[1] if (found := re.search(r"<Answer>([^<]*)", reply)) else ""
    mine, lone = "[Mm]y answer is ([A-E])", r"\b([A-E])\b"
    phrases = [r"(?:^|\n)(?:Answer: )?([A-E])(?:$|\s)", '[*"]([A-E])[*"]', r"\bAnswer:?\s*([A-E])\b", mine]
    readings = [
        _last(r"([A-E])\.", reply),
        *(_last(pattern, section) for pattern in (mine, "[Tt]he answer is ([A-E])", lone)),
        *(_last(pattern, reply) for pattern in (*phrases, "answer is ([A-E])")),
        *(_first(lone, line) for line in reversed(reply.split("\n"))),
    ]
    return next(filter(None, readings), None)


def _first(pattern: str, text: str) -> str | None:
    return found[1].upper() if (found := re.search(pattern, text)) else None


def _last(pattern: str, text: str) -> str | None:
    return found[-1].upper() if (found := re.findall(pattern, text)) else None
