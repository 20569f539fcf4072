"""Files to problems."""
