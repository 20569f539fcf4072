"""Many problems, one after another, under one time limit and one cost cap."""
