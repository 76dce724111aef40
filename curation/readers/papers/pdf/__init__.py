"""Reads born-digital PDFs. Structure is inferred from positions, fonts and graphics, and then from bookmarks."""
