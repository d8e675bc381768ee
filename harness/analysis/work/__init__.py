"""What the calls of a run did: their steps, their patches, and what their failures share."""
