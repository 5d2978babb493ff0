"""Terminal output. Log events and progress go to stderr; a command's answer goes to stdout."""
