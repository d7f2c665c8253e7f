"""What a scan found, made ready for people: totals, each run's detail, and the HTML page."""
