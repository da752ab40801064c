"""A seeded chaos run: every kind of flow under every kind of fault, audited from records kept outside Redis."""
