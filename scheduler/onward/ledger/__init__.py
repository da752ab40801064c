"""The ledger: Onward's state in Redis, and the only code that speaks to it."""
