"""`extract`, from its arguments to its report."""
