"""The state server."""
