"""The race's cases, written once for each library.

Each `NAME_app` module defines the steps, and `run_batch(case, numbers)`, which submits one run for each
number, one call at a time, and then returns their results in order. `roster` says how to start its workers.
"""
