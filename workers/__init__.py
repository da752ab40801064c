"""The flows that the shipped deployment runs. Copy from here."""
