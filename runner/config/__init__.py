"""Settings: their names, their validation and the files that hold them."""
