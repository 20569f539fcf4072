"""The wire formats, one module each: values in, values out, no I/O."""
