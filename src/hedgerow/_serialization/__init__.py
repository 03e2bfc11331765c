"""Model files: saving, and loading without running code or trusting the contents."""
