"""What a run sends: synthetic prompts, or those of a file."""
