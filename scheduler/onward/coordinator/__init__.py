"""Pure decisions: what kind a failure is, what a step does next, and how a run stands."""
