"""Every layer uses these small tools, such as errors, settings and nested values."""
