"""Bad nights for `aimo sweep`, each checked against a clean run. Run it with `python -m tools.soak`."""
