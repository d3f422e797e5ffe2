"""The task `crosscheck`: records each operator's call, and runs it again for a reference."""
