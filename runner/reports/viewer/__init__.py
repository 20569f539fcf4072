"""`aimo view`: the report on loopback, with every transcript and live progress."""
