"""`gradcheck`: compares a gradient with autodiff and differences, and names its mistake."""
