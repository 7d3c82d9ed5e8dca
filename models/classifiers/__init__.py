"""Classifiers, which compute one score per class from a vector.

To add one, write a module here with a `Classifier` subclass, and add its name to `settings.Method`.
"""
