import json
import math

import numpy as np
import pytest

from mspy.support.errors import UsageError
from mspy.tbe import dumps
from mspy.tbe.text import encoded, murmur64a


@pytest.mark.parametrize(
    ("text", "hashed"),
    [
        (b"", 6142509188972423790),
        (b"a", 4993892634952068459),
        (b"abcdefgh", 8664279048047335611),
        (b"abcdefghi", 13036955925923793583),
    ],
)
def test_the_hash_is_that_of_libstdcxx(text, hashed):
    assert murmur64a(text) == hashed


# As nlohmann/json prints them. Python ends the first two differently.
@pytest.mark.parametrize(
    "text",
    [
        "0.8774795532226563",
        "0.21493509411811829",
        "0.10000000149011612",
        "9.999999747378752e-06",
        "0.0",
        "-0.0",
        "-1.0",
        "65504.0",
        "0.0001",
        "1e-05",
        "100000000000000.0",
        "1e+15",
        "5e-324",
        "1.7976931348623157e+308",
    ],
)
def test_float_text(text):
    assert dumps(float(text)) == text


def test_floats_read_back_exactly():
    bits = np.random.default_rng(0).integers(0, 2**64, 3000, np.uint64)
    for value in filter(math.isfinite, bits.view(np.float64).tolist()):
        assert float(dumps(value)) == value
    assert dumps([math.inf, math.nan]) == "[null,null]"


def test_layout_and_escapes():
    value = {
        "a": ['"\\\b\f\n\r\t\x01\x1f/\x7fé', [], {}],
        "L1": {"é": None, "z": (True, 2**64 - 1)},
    }
    options = {"sort_keys": True, "ensure_ascii": False}
    assert dumps(value) == json.dumps(value, separators=(",", ":"), **options)
    assert dumps(value, indent=4) == json.dumps(value, indent=4, **options)


def test_what_json_cannot_hold():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, {1: 2}, b"", "\ud800"):
        with pytest.raises(UsageError):
            encoded(dumps(value))
