"""The bookkeeping behind ``Session``: its state, budgets, events, and where it is kept."""
