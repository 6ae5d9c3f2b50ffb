"""Find the root cause of a GPU failure in a log."""
