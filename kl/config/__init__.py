"""The only reader of configuration: .tf and .tofu files, their JSON form, variable files and the lock file."""
