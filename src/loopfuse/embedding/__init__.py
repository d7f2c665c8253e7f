"""The embedding model: exporting, building, caching and running it."""
