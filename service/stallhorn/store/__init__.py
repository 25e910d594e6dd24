"""Every Redis call, and the embedded server."""
