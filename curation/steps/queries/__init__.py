"""Steps that clean a query log."""
