"""From a graph to a program of TBE kernels."""
