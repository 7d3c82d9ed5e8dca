"""Many tags and names, side by side with Omikuji."""
