"""What tests and tools share, above all the scripted provider on loopback."""
