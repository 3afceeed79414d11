"""Files: images, measured tables and stored results."""
