"""The job queue, whose truth is the database, and the kinds of job."""
