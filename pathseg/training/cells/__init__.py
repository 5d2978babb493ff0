"""The task of training a nucleus model: its plan, its learner, and its metadata."""
