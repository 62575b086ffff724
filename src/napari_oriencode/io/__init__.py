"""Movies, tables and our own files."""
