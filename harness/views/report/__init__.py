"""What a report says: its sentences, tables and charts, and the documents that hold them."""
