"""A few small requests that show whether a host does what the settings rely on."""
