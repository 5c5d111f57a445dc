"""Many stacks at once: finding them, ordering them, and planning and applying them as one set."""
