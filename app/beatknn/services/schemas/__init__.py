"""What callers send and get back. These models are the API's schema: fields are added, never removed."""
