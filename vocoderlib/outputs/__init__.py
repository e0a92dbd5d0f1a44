"""The only code that replaces or deletes a file in a user's directory. Start at `OutputWriter` in writer.py."""
