"""Steps that the chip runs one by one, and the host in one launch with the same bits."""
