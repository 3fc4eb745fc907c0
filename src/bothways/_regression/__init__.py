"""What logistic regression and a link share: curves, their evidence, widths and Laplace."""
