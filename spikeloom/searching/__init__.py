"""Looking for the best network within a budget."""
