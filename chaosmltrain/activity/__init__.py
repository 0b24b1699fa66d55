"""What every activity is made of: argument types, deadlines, signals, errors and results."""
