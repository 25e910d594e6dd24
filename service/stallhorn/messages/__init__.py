"""An incident as a neutral message: title, facts, deep links and repair commands."""
