"""What application code, the command line and the pages call."""
