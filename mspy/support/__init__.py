"""What every layer needs: errors, limits and safe file output."""
