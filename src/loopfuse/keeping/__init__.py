"""What a session keeps besides loop evidence: turns, budgets, held stops, and where they live."""
