"""The ways to turn a source into a wheel, and the steps that they share."""
