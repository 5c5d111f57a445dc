"""Whether the outputs of other states that a saved plan was made from are still what they were.

Terraform does not read a `terraform_remote_state` again when it applies a saved plan.
"""
