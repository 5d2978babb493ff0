"""The task of training a tissue model: its plan, its learner with CRF layers, and its metadata."""
