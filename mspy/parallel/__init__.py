"""Dividing a model among devices: strategies, costs, the search, the partition and its runs."""

from mspy.parallel.costs import MindSporeCost
from mspy.parallel.plan import Plan, load_plan
from mspy.parallel.planner import shard

__all__ = ["MindSporeCost", "Plan", "load_plan", "shard"]
