"""Labelled resumes with their checkpoints, made by training small PyTorch models and interrupting them."""
