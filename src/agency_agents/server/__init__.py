"""`agency serve`: one Service, and the parts that `app.py` attaches to it."""
