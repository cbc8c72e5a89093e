"""Dataset sources: from files to crops."""
