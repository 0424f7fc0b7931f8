"""Small Pulumi programs that the engine runs with a temporary state."""
