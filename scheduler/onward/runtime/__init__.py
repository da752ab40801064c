"""The runtime: executing steps, and watching the processes that do."""
