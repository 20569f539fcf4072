"""What makes a score doubtful, for one run with nothing to compare it to."""
