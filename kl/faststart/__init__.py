"""Fast start: kl starts the providers, and gives Terraform a cached schema of only the types in use.

`wrapper.FastStart` is all that the rest of kl knows. For each step that builds nothing:

1. `checks` and `packages` make the checks that Terraform skips for a provider that it did not start.
2. `session` listens on a socket for each provider, and names the sockets in TF_REATTACH_PROVIDERS.
3. `connection` answers the calls for a schema, and forwards all others to a real process from `provider`.
"""
