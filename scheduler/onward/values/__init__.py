"""The value codec: how inputs and values cross processes as JSON, and come back equal. No I/O."""
