"""Execution of studies: the runner, the tasks that it submits, and the executors that run them."""
