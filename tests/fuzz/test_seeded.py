"""A short seeded round of each fuzz target, and every input that once broke one."""

import random
from pathlib import Path

import pytest
from helpers import fuzz

FINDINGS = sorted((Path(__file__).parent / "findings").glob("*/*"))


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_mutated_input_gives_a_result_or_a_clear_error(name):
    module, rng = fuzz.target(name), random.Random(name)
    seeds, mutate = module.seeds(), getattr(module, "mutate", fuzz.mutate_bytes)
    module.consume(seeds[0])  # Unless a valid input gets through, the rest proves nothing.
    for _ in range(300):
        fuzz.survive(module, mutate(rng.choice(seeds), rng))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_earlier_finding(path):
    fuzz.survive(fuzz.target(path.parent.name), path.read_bytes())
