"""What an operator does to the store directly: keys, backups, checks and pruning."""
