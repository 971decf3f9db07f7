"""The labelling app: a local server and its page, over a `pgma.labelling.session.Session`."""
