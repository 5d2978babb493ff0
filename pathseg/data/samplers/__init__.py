"""Samplers that draw batches of training crops. A batch depends only on the generator passed."""
