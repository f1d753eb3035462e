"""What an unpenalised fit says of its coefficients: standard errors, tests and separation."""
