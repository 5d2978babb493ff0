"""What people look at: overlays of labels and cells, previews, and the HTML report."""
