"""Finding, identifying and installing Terraform and OpenTofu releases."""
