"""What is done with a table once it is there."""
