"""`Network`, masks and the central critic, in torch alone. Nothing here needs Ray."""
