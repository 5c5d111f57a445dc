"""Settings, credentials and the API client."""
