"""Who is signed in to the console, and who has failed to."""
