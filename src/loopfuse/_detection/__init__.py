"""Loop detection. Start at ``pipeline.py``. Nothing here knows of budgets, locks or stores."""
