"""MindIR, the file format of MindSpore."""
