"""What each stage leaves in the work folder for the later ones. The field names are a stored format."""
