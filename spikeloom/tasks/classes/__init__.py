"""What the tasks that give each example a class share."""
