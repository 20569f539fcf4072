"""A bad night for `aimo sweep`, checked against a clean run. Run it with `python -m scripts.soak`."""
