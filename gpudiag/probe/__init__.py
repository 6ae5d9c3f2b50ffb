"""What a check is: its declaration, steps, level and outcome, and what its probes are given."""
