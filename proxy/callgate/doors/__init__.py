"""The ways in. A door turns its protocol into a Call, and has no check of its own."""
