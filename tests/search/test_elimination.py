import itertools

import numpy as np
import pytest

from mspy.search import elimination


def random_problem(seed):
    rng, problem = np.random.default_rng(seed), elimination.Elimination()
    sizes = rng.integers(1, 4, 7)
    costs = [((problem.variable(tuple(own := rng.random(n))),), own) for n in sizes]
    for _ in range(12):
        pair = tuple(rng.choice(len(sizes), 2, replace=False).tolist())
        costs.append((pair, rng.random(sizes[list(pair)])))
        problem.add(pair, tuple(costs[-1][1].flat))

    def total(choices):
        return sum(table[tuple(choices[v] for v in scope)] for scope, table in costs)

    return problem, total, min(map(total, itertools.product(*map(range, sizes))))


@pytest.mark.parametrize("seed", range(10))
def test_elimination_finds_the_least_cost(seed):
    problem, total, least = random_problem(seed)
    assert total(problem.solve()) == pytest.approx(least)


def test_a_problem_too_wide_for_its_tables_still_gets_a_good_answer(monkeypatch):
    monkeypatch.setattr(elimination, "MAX_TABLE", 4)
    for seed in range(10):
        problem, total, least = random_problem(seed)
        assert total(problem.solve()) < 1.5 * least
