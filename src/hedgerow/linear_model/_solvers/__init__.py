"""Solvers that minimize a loss of the raw predictions X w plus a penalty on the weights w."""
