"""Reading an agent's steps and requests for what they show. Each file gathers one kind."""
