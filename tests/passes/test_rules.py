"""Every rule where it must fire and where it must not, with onnxruntime as the judge of both."""

import re
from pathlib import Path

import pytest
from helpers.onnx_snippets import snippet
from helpers.rewritten import op_types, simplified
from helpers.rule_cases import CASES

import mspy.passes.simplify as simplify_module
from mspy.passes.rewriting import Rule, Rules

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
        return Rule(rule.patterns, function)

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


def test_every_rule_has_both_kinds_of_case():
    both = [name for name in CASES if len({case.left is None for case in CASES[name]}) == 2]
    assert sorted(both) == sorted(NAMES)


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[2] / "docs/simplify.md").read_text()
    assert sorted(re.findall(r"`([a-z]+_\w+)`", page.partition("## Rules")[2])) == sorted(NAMES)
