"""Running helper processes: how they are started, supervised and spoken to."""
