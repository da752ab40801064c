"""The compensators and undos of the flows in `workers`. They run on the `compensation` queue."""
