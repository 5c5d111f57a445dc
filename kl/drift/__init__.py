"""Finding changes that were made outside Terraform."""
