"""Questions put to stored runs. Nothing here makes a request."""
