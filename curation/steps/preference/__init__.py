"""Steps that make and judge preference pairs."""
