"""Text to vectors, and the model that does it. Knows nothing of agents."""
