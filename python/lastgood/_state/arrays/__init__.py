"""One adapter for each array library. The package above lists them."""
