"""One module for each command or group of commands. Each has `register`, and imports what is heavy only when run."""
