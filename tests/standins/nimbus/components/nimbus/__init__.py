"""The made-up cloud's resources."""
