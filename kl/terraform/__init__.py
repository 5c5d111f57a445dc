"""The Terraform or OpenTofu binary, its files and its configuration."""
