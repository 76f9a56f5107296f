"""Who is calling: accounts, connection keys and daily addresses."""
