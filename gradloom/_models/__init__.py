"""Models in other formats, as functions of ops. An importer calls ops as a user would."""
