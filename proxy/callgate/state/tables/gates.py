"""What the gates keep."""
