"""The database, one module a subject."""
