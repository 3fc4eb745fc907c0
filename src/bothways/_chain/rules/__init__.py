"""What every row keeps: reading rules, finding them, and applying them to encoded rows."""
