"""One adapter for each kind of object that is not an array. The package above lists them."""
