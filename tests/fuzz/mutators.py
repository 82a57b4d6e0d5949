"""Small random edits of bytes, tokens and lines. Each takes a `random.Random` first."""

import re

_TOKEN = re.compile(r"\d[\d.]*(?:e-?\d+)?|\w+|\"[^\"\n]*\"|\s+|\*\*|//|\?\?|->|[-+<>=!]=|\.\.\.|.")
_ODD_BYTES = [b"\0", b"\xff", b"\x80", b"\r", b"\n", b"\t", b"\f", b"\\", b'"', b"\xef\xbb\xbf"]
_ODD_BYTES += [character.encode() for character in "é²٣\u2028\xa0\u202e😀"]


def tokens_of(text):
    """Joined again, they are the text."""
    return _TOKEN.findall(text)


def mutate_items(rng, items, spare):
    """One edit of a list. New items come from `spare`."""
    items = list(items)
    if not items:
        return [rng.choice(spare)]
    at, other = rng.randrange(len(items)), rng.randrange(len(items))
    end = at + rng.choice([1, 1, 1, 2, 3, 8])
    match rng.choice(["replace", "replace", "insert", "insert", "drop", "repeat", "swap", "cut"]):
        case "replace":
            items[at] = rng.choice(spare)
        case "insert":
            items.insert(at, rng.choice(spare))
        case "drop":
            del items[at:end]
        case "repeat":
            items[at:end] *= rng.choice([2, 2, 2, 2, 2, 3, 3, 10, 10, 300])
        case "swap":
            items[at], items[other] = items[other], items[at]
        case "cut":
            del items[max(at, other) :]
    return items


def mutate_bytes(rng, data):
    spare = [rng.choice(_ODD_BYTES), rng.randbytes(1), bytes([rng.randrange(32, 127)])]
    return b"".join(mutate_items(rng, [data[k : k + 1] for k in range(len(data))], spare))


def mutate_tokens(rng, text, vocabulary=()):
    """New tokens come from the text itself, or from `vocabulary`."""
    tokens = tokens_of(text)
    spare = rng.choice([tokens, vocabulary]) or tokens or [" "]
    return "".join(mutate_items(rng, tokens, spare))


def mutate_lines(rng, text, donor=""):
    """New lines come from the text itself, or from `donor`."""
    lines = text.splitlines(keepends=True)
    return "".join(mutate_items(rng, lines, [*lines, *donor.splitlines(keepends=True), "\n"]))


def mutate_text(rng, text, vocabulary=(), donor=""):
    """A few edits, at any level. Bytes that are no longer UTF-8 become lone surrogates."""
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        match rng.choice(["bytes", "tokens", "tokens", "lines"]):
            case "bytes":
                data = mutate_bytes(rng, text.encode(errors="surrogateescape"))
                text = data.decode(errors="surrogateescape")
            case "tokens":
                text = mutate_tokens(rng, text, vocabulary)
            case "lines":
                text = mutate_lines(rng, text, donor)
    return text
