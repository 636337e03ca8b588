"""One declaration per operator, in files by family."""
