"""From a user's labels to the targets of a loss, and back."""
