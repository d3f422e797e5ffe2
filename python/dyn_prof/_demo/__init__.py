"""`dyn-prof demo`."""
