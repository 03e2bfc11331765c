"""The solvers of an `SvmProblem`: SMO for any kernel, and Newton's method or coordinate descent for a linear one."""
