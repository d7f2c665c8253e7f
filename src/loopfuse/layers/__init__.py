"""The layers of detection. Each measures one thing about a step, as named signals."""
