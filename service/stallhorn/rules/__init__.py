"""From YAML to validated rules, and from an event to who is told."""
