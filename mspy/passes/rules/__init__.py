"""Rewrite rules, a module for each theme. `tidy` and `simplify` choose among them."""
