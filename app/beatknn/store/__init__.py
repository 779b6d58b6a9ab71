"""Tables, transactions and blobs."""
