"""What a scan found, made ready for people: a summary, each run's story, and the HTML page."""
