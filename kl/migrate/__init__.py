"""`kl migrate`: moving stacks from any backend, and pointing the stacks that read them at the new place."""
