"""Mutates one value of a JSON document, or every copy of it so that the parts still agree."""

import json

from helpers.fuzz import mutate_bytes

NUMBERS = [0, 1, 2, 3, 15, 16, 17, 33, -1, -2, 2**31, 2**32 + 1, 2**47, 2**63, 10**30]
OTHERS = [
    None,
    True,
    "",
    [],
    {},
    0.5,
    "../x",
    "float32",
    "int8",
    "bool",
    "ND",
    "NC1HWC0",
    "FRACTAL_NZ",
]


def places(document):
    """Every container with each of its keys."""
    pending = [document]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])


def mutate(data, rng):
    try:
        document = [json.loads(data)]
    except (ValueError, RecursionError):
        return mutate_bytes(data, rng)
    found = list(places(document))
    holder, key = rng.choice(found)
    old, choice = holder[key], rng.random()
    if choice < 0.1 and holder is not document:
        del holder[key]
    elif choice < 0.15 and isinstance(holder, list):
        holder.insert(key, old)
    else:
        alike = [h[k] for h, k in found if type(h[k]) is type(old)]
        if choice > 0.9:
            new = rng.choice(OTHERS)
        else:
            new = rng.choice([*NUMBERS, old + 1, old * 2] if type(old) is int else alike)
        new = json.loads(json.dumps(new))
        same = [(h, k) for h, k in found if type(h[k]) is type(old) and h[k] == old]
        if rng.random() < 0.3 and not isinstance(key, int):
            same = [(h, k) for h, k in same if k == key]
        for h, k in same if rng.random() < 0.6 and len(same) < 60 else [(holder, key)]:
            h[k] = new
    return json.dumps(document[0]).encode()


def parsed(data):
    """The document if it is a JSON object, else None."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
