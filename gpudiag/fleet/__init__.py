"""Run the checks on many nodes through a scheduler, and merge their reports."""
