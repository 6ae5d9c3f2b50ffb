"""What runs inside the user's program, and the events that it writes."""
