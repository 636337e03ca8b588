"""`prepare --int8`: from a float model and its samples to CANN's form of int8."""
