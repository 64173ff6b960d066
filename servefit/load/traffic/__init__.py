"""What a run sends: synthetic prompts, or those of a file. `stream` describes it, and `scan` reads a file."""
