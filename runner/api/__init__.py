"""The Python API."""

import logging

# Warnings are silent until the program that uses the library sets up logging.
logging.getLogger("runner").addHandler(logging.NullHandler())
