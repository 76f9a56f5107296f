"""One module for each page. Each has `routes`, and a row in the table of console/app.py."""
