"""One file for each other project's format. Their configs are read as data, and import nothing."""
