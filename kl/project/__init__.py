"""Setting a directory up for a KiloLock server, and checking that set-up."""
