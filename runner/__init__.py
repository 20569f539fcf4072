"""Score language models on AIMO."""
