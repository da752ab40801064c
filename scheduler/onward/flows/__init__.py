"""What users declare: flows, steps, edges, policy, outcomes and errors. No I/O."""
