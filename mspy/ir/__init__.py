"""Dtypes, symbolic dims, abstract values and the graph."""
