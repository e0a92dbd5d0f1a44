"""Starting the trainer: its config, its process, and the supervisor that watches and retries it."""
