"""What users call. Each estimator reads a table, has it fitted, and asks the fitted state."""
