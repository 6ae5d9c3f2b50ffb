"""Faults planted to prove the detectors on the user's own machine. None of them logs an Xid."""
