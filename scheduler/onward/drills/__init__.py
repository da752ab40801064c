"""Drills: trying fallbacks on the real workers before they are needed. The core runs them as trial plans."""
