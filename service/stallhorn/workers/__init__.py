"""The loops: decide, deliver, watch."""
