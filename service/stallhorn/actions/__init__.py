"""What people do, whichever way it reaches us."""
