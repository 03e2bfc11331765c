"""Threads, collective operations between them, and communication between processes."""
