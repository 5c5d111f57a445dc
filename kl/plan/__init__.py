"""Plans: reading one, counting what it changes, and describing it."""
