"""The interpreters that a container is lent. Each brings its own loader and libraries."""
