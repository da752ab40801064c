"""What the command line, the pages and the kit do with an app beyond its public API."""
