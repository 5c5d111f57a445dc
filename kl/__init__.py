"""KiloLock."""
