"""Hooks into a running model that need no handle on it, and that leave nothing behind.

`modules` and `operators` tell a listener of each call. Dumps, watchpoints and operator checks are
such listeners. A hook never changes a value or a graph, and never lets an error reach the job.
"""
