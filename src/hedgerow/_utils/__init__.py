"""Small utilities that are independent of tables and models."""
