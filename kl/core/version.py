"""This release. The package's metadata takes it from here, because reading that would slow every command."""

VERSION = "0.2.0"
