"""The web pages on which people approve, stop and watch."""
