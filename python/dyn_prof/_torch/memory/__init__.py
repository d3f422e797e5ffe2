"""What torch can tell a capture of memory."""
