"""The three batch APIs. Each module offers ROUTES: a pattern over "METHOD path", and its handler."""
