"""The agent in each Python process: it describes the process, and fences its frameworks."""
