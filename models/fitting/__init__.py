"""What all models share: the base class, the training loop, losses and layers."""
