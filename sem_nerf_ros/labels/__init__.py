"""The label store, label propagation, voting on label images, and the choice of questions."""
