"""What a dose predictor sees, its training examples, its training and its scores."""
