"""A made-up cloud, and the least that a cloud needs."""
