"""The user's program: running it, fencing its memory, and capturing the launch at fault."""
