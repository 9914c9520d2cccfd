"""What the extension itself imports, and what all layers share."""
