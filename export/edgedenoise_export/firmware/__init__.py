"""The C firmware kit."""
