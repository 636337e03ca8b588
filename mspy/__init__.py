"""A tensor-graph compiler for Ascend NPUs that needs no NPU."""
