"""What `bisect` can take away from a command, a file for each kind."""
