"""Mutates a word, a number or a line of a text, so that most of it still parses."""

import re

from helpers.fuzz import mutate_bytes

NUMBERS = b"0 1 2 3 4 6 8 -1 -2 33 255 256 4096 65536 2147483648 99999999999999999999 0x10 0.5 1e39"
ODD_NUMBERS = [b"nan", b"-inf", b"1e-50", b"9" * 5000, "²".encode(), "٣".encode()]
MARKS = [*(bytes([x]) for x in b" \t\r\n\x0c\"'\\#=:;,~[]{}$*%/."), b"", b"::", b"\\ud800"]
_TOKEN = re.compile(rb"-?\d+(?:\.\d+)?|\w+|[^\w]")


def mutator(texts):
    """New words and lines come from these texts."""
    lines = sorted({line for text in texts for line in text.splitlines(keepends=True)})
    words = sorted({word for text in texts for word in re.findall(rb"[A-Za-z_]\w*", text)})

    def like(token, rng):
        if token[-1:].isdigit() and not token[:1].isalpha():
            return rng.choice(NUMBERS.split() if rng.random() < 0.9 else ODD_NUMBERS)
        return rng.choice(words if token[:1].isalpha() and rng.random() < 0.8 else MARKS)

    def mutate(data, rng):
        choice = rng.random()
        if choice < 0.1 or not data:
            return mutate_bytes(data, rng)
        if choice < 0.6:
            tokens = _TOKEN.findall(data)
            wanted = rng.choice([rb"-?\d", rb"[A-Za-z]", rb""])
            at = rng.choice([k for k, x in enumerate(tokens) if re.match(wanted, x)] or [0])
            tokens[at] = like(tokens[at], rng)
            return b"".join(tokens)
        own = data.splitlines(keepends=True)
        at = rng.randrange(len(own))
        own[at : at + rng.randint(0, 1)] = rng.sample(lines, rng.randint(0, 1))
        return b"".join(own)

    return mutate
