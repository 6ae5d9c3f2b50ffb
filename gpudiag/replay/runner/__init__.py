"""The worker's side: building the user's kernel, placing its buffers, and launching it."""
