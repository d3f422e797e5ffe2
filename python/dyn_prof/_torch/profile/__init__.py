"""The `torch` backend: the task `profile`, through torch's own profiler."""
