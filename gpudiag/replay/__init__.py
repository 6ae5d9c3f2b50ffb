"""Given a launch: run the detectors on it, reduce what fails, and export a reproducer."""
