"""Steps that write and filter cited reports."""
