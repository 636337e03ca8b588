"""Graphs from Python: tracing, vmap, and building node by node."""

# These fill the table of NumPy's functions that tracers consult.
from mspy.frontend import numerics, state, statistics  # noqa: F401
from mspy.frontend.graphviz import to_dot
from mspy.frontend.mapping import vmap
from mspy.frontend.named import GraphBuilder
from mspy.frontend.rebatch import free_batch
from mspy.frontend.tracer import Parameter, Tracer
from mspy.frontend.tracing import trace

__all__ = ["GraphBuilder", "Parameter", "Tracer", "free_batch", "to_dot", "trace", "vmap"]
