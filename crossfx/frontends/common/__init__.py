"""What both tracers share. It imports the IR, and neither framework."""
