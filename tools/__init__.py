"""Benchmarks, the soak, fuzzers and calibration. Start each as `python -m tools.NAME` in the checkout."""
