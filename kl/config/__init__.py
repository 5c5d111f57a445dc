"""Reading configuration files, and writing a cut copy of them."""
