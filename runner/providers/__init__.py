"""One try at one request, over any wire format."""
