"""From label images to polygons: contour tracing, splitting at holes, and GeoJSON encoding."""
