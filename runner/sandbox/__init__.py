"""Confined Python for model-written code."""
