"""The vocabulary, the errors, and reading and writing files safely."""
