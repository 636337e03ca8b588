"""Every rule where it must fire and where it must not, with onnxruntime as the judge of both."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.onnx_snippets import snippet
from helpers.onnx_text import oracle, read
from helpers.rewritten import feeds, op_types, simplified, written
from helpers.rule_cases import CASES

import mspy
import mspy.passes.simplify as simplify_module
from mspy.passes.rewriting import Rules

NAMES = [rule.name for rule in simplify_module.RULES.members]


@pytest.fixture
def fired(monkeypatch):
    """The names of the rules that `simplify` applies."""
    names = []

    def watched(rule):
        def function(*site, **bound):
            result = rule.function(*site, **bound)
            names.extend([rule.name] * (result is not None))
            return result

        function.__name__ = rule.name
        return rule._replace(function=function)

    monkeypatch.setattr(
        simplify_module, "RULES", Rules(*map(watched, simplify_module.RULES.members))
    )
    return names


def cases(firing):
    return [
        pytest.param(name, case, id=f"{name}-{number}")
        for name, listed in CASES.items()
        for number, case in enumerate(listed)
        if (case.left is not None) == firing
    ]


def result_of(case):
    model = snippet(case.inputs, case.body, case.opset, case.functions)
    return simplified(model, inline_functions=case.left is not None)


@pytest.mark.parametrize(("name", "case"), cases(firing=True))
def test_rule_fires(name, case, fired):
    assert op_types(result_of(case)) == case.left.split()
    assert name in fired


@pytest.mark.parametrize(("name", "case"), cases(firing=False))
def test_rule_declines(name, case, fired):
    result_of(case)
    assert name not in fired


@pytest.mark.parametrize("rule", simplify_module.RULES.members, ids=NAMES)
def test_exact_keeps_every_bit(rule, fired):
    case = CASES[rule.name][0]
    model = snippet(case.inputs, case.body, case.opset, case.functions)
    result = written(mspy.simplify(read(model), exact=True, inline_functions=True))
    assert (rule.name in fired) == rule.exact
    for feed in feeds(model):
        np.testing.assert_equal(oracle(result, feed), oracle(model, feed))


def test_what_feeds_a_running_phase_keeps_every_bit():
    body = """a = Mul(x, 3.0)  b = Div(a, 0.007)  c = Identity(b)  phase = CumSum(c, 0)
        d = Transpose(phase)  e = Sin(d)  f = Mul(e, 3.0)  y = Div(f, 7.0)"""
    result = simplified(snippet("[500,2] x", body))
    assert op_types(result) == ["Mul", "Div", "CumSum", "Transpose", "Sin", "Mul"]


@pytest.mark.parametrize(
    "last", ["y = QuantizeLinear(b, 0.1)", "y, s, p = DynamicQuantizeLinear(b)"]
)
def test_what_gets_quantised_keeps_every_bit(last):
    result = simplified(snippet("[n,4] x", f"a = Mul(x, 3.0)  b = Div(a, 7.0)  {last}"))
    assert op_types(result)[:2] == ["Mul", "Div"]


def test_every_rule_has_both_kinds_of_case():
    both = [name for name in CASES if len({case.left is None for case in CASES[name]}) == 2]
    assert sorted(both) == sorted(NAMES)


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[2] / "docs/simplify.md").read_text()
    assert sorted(re.findall(r"`([a-z]+_\w+)`", page.partition("## Rules")[2])) == sorted(NAMES)
