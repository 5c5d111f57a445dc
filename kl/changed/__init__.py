"""`--changed`: reading a configuration's inputs, asking the server what differs, and recording what was applied."""
