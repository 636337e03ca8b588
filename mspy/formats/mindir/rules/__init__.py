"""How each operator is written in MindSpore 2.10's primitives.

The rules keep to primitives that have CPU kernels there. An operator with no rule, or whose rule
declines, is written as what it decomposes into.
"""
