"""Prompts and the tool loop: one attempt at one problem."""
