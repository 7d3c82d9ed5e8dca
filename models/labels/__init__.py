"""Classes, their hierarchy and aliases, and the rule for scoring a predicted label."""
