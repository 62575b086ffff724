"""Movies as acquisition software writes them."""
