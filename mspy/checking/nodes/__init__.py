"""What happens at each node: where it runs, what it does to its values, and who is to blame."""
