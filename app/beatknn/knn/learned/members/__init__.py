"""The members of the average: their spaces, how each is learned, and their shares."""
