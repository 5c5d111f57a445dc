"""Moving, repairing and recovering stored states."""
