"""What the service does, free of HTTP. A function takes the `Service` and who asks, and returns a view."""
