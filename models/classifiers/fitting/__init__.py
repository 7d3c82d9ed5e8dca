"""Training algorithms. They need scipy, so classifiers import them only when fitting."""
