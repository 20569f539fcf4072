"""From settings and problems to a lock."""
