"""Plan and apply. `planning` and `applying` have the order of the steps, and the other modules have one each."""
