"""Steps that turn papers into questions and answers."""
