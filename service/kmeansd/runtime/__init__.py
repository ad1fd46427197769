"""What a process needs whatever it serves: settings, logs, memory and files."""
